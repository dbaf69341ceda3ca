from typing import Annotated

import typer

from omx import api
from omx.cli.common import Directory, DryRun, Host, Json, Session, api_options, examples, mode_names, new_app
from omx.cli.output import finish_report

app = new_app()


@app.command(
    epilog=examples(
        "omx cancel --host claude",
        "omx cancel ralph --host kimi --dry-run",
        "omx cancel --team fix-tests --grace 5",
        "omx cancel --all",
    )
)
def cancel(
    modes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODE", autocompletion=mode_names, help="Only these, and what is linked to them."
        ),
    ] = None,
    host: Host = None,
    client: Annotated[
        str | None,
        typer.Option(
            "--client", metavar="CLIENT", help="The agent program, with every plugin that runs on it."
        ),
    ] = None,
    session: Session = None,
    team: Annotated[
        str | None, typer.Option(metavar="NAME", help="Stop this team, and nothing else.")
    ] = None,
    pid: Annotated[
        int | None, typer.Option("--pid", metavar="PID", help="Stop this runner, or this parent of an agent.")
    ] = None,
    ownerless: Annotated[
        bool, typer.Option("--ownerless", help="End the state that no session owns.")
    ] = False,
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Remove the files, even broken ones, without waiting for workers: the session's if it is"
            " known, or else the workspace's.",
        ),
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Reset the workspace: every session's state.")
    ] = False,
    everywhere: Annotated[
        bool,
        typer.Option(
            "--everywhere", help="Stop every agent of yours that is busy or has a loop, in any project."
        ),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --everywhere, do not ask first.")] = False,
    modes_only: Annotated[
        bool, typer.Option("--modes-only", help="End the plugins' modes and teams, and let the agent go on.")
    ] = False,
    kill: Annotated[
        bool, typer.Option("--kill", help="Close the client if nothing gentler stops it.")
    ] = False,
    dry_run: DryRun = False,
    grace: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="How long all workers together get to exit.")
    ] = None,
    responded: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A native teammate who confirmed its shutdown.")
    ] = None,
    unresponsive: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A native teammate who was asked and did not answer."),
    ] = None,
    no_undo: Annotated[bool, typer.Option("--no-undo", help="Keep no copy in the journal.")] = False,
    as_json: Json = False,
    directory: Directory = None,
) -> None:
    """End a session's modes and teams.

    Exit 0: the host will not carry on. 1: something is still active. 2: bad usage. 3: say which session.
    """
    with api_options(as_json=as_json) as options:
        report = api.cancel(
            modes or (),
            host=host,
            client=client,
            session=session,
            team=team,
            pid=pid,
            ownerless=ownerless,
            force=force,
            all=everything,
            everywhere=everywhere,
            yes=yes,
            modes_only=modes_only,
            kill=kill,
            dry_run=dry_run,
            grace=grace,
            responded=responded or (),
            unresponsive=unresponsive or (),
            undoable=not no_undo,
            cwd=directory,
            options=options,
        )
    finish_report(report, as_json=as_json)
