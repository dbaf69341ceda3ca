"""Defines `omx status`."""

from omx import api
from omx.cli.common import Directory, Host, Json, api_options, examples, new_app
from omx.cli.output import finish
from omx.report.status_text import status_lines

app = new_app()


@app.command(epilog=examples("omx status", "omx status --host kimi --json"))
def status(host: Host = None, as_json: Json = False, directory: Directory = None) -> None:
    """Show what runs in this project, and what stops it."""
    with api_options(as_json=as_json) as options:
        found = api.status(host=host, cwd=directory, options=options)
    finish(found, status_lines(found), as_json=as_json)
