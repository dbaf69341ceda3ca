"""Defines `omx log`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from omx import api
from omx.cli.common import Directory, Json, examples, new_app
from omx.cli.output import show, show_json
from omx.text import Line, count, short_id, shorten

app = new_app()


@app.command(epilog=examples("omx log", "omx log --purge"))
def log(
    purge: Annotated[
        bool, typer.Option("--purge", help="Delete the list, and the saved prompts and files with it.")
    ] = False,
    as_json: Json = False,
    directory: Directory = None,
) -> None:
    """List what omx has changed in this project."""
    purged = api.purge_log(cwd=directory) if purge else 0
    entries = api.log(cwd=directory)
    if as_json:
        show_json({"operations": [entry.to_dict() for entry in entries], "purged": purged, "format": 1})
    elif purge:
        show([("plain", f"Deleted {count(purged, 'operation')} from the journal.")])
    elif entries:
        show(_lines(entries))
    else:
        show([("plain", "The journal has nothing for this project.")])


def _lines(entries: list[api.LogEntry]) -> Iterator[Line]:
    for entry in entries:
        facts = [entry.id, entry.kind, shorten(entry.hosts), shorten(list(map(short_id, entry.sessions)), 60)]
        if entry.undone_by:
            facts.append("(undone)")
        elif entry.status != "done":
            facts.append(f"({entry.status})")
        yield "faint" if entry.undone_by else "heading", "  ".join(filter(None, facts))
        if entry.summary:
            yield "plain", f"  {shorten(entry.summary, 200)}"
