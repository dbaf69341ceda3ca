"""Defines `omx orphans`."""

from typing import Annotated

import typer

from omx import api
from omx.cli.common import Directory, DryRun, Host, Json, api_options, examples, new_app
from omx.cli.output import finish_report

app = new_app()


@app.command(epilog=examples("omx orphans --dry-run", "omx orphans --team-name fix-tests"))
def orphans(
    host: Host = None,
    team_name: Annotated[
        str | None, typer.Option(metavar="NAME", help="End only the workers of this team.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    directory: Directory = None,
) -> None:
    """End the workers that a team left behind."""
    with api_options(as_json=as_json) as options:
        report = api.orphans(host=host, team_name=team_name, dry_run=dry_run, cwd=directory, options=options)
    finish_report(report, as_json=as_json)
