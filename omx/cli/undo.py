from typing import Annotated

import typer

from omx import api
from omx.cli.common import Directory, Json, Session, api_options, examples, new_app
from omx.cli.output import finish, remarks

app = new_app()


@app.command(epilog=examples("omx undo", "omx undo --session 4f1c"))
def undo(
    operation: Annotated[
        str | None,
        typer.Argument(metavar="OPERATION", help="An id from `omx log`, or its last four characters."),
    ] = None,
    session: Session = None,
    as_json: Json = False,
    directory: Directory = None,
) -> None:
    """Take back the newest operation, byte for byte.

    If one of its files has changed since, nothing is restored.
    """
    with api_options(as_json=as_json) as options:
        report = api.undo(operation, session=session, cwd=directory, options=options)
    finish(report, remarks(report), as_json=as_json)
