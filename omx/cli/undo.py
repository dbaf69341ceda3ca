"""Defines `omx undo`."""

from typing import Annotated

import typer

from omx import api
from omx.cli.common import Directory, Json, api_options, examples, new_app
from omx.cli.output import finish, remarks

app = new_app()


@app.command(epilog=examples("omx undo", "omx undo --session 4f1c"))
def undo(
    operation: Annotated[str | None, typer.Argument(metavar="OPERATION", hidden=True)] = None,
    session: Annotated[
        str | None,
        typer.Option(
            "--session", metavar="ID", help="Keep to this session. Four characters of its id are enough."
        ),
    ] = None,
    as_json: Json = False,
    directory: Directory = None,
) -> None:
    """Take back the last cancel.

    omx restores its files byte for byte and lifts its halt. The agent waits for your next prompt. If one of
    the files has changed since, nothing is restored.

    To take back an earlier OPERATION, give its id from `omx log`, or the last four characters of it.
    """
    with api_options(as_json=as_json) as options:
        report = api.undo(operation, session=session, cwd=directory, options=options)
    lines = remarks(report)
    if operation is None and report.undone is None and report.exit_code == 0:
        lines.append(("faint", "If you ran the cancel in another folder, run the undo there too."))
    finish(report, lines, as_json=as_json)
