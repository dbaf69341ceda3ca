from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from omx.cli.common import Directory, Json, examples, new_app
from omx.cli.output import finish
from omx.commands import hosts
from omx.report.results import HostList
from omx.report.text import Line

app = new_app("List the hosts and their adapters, print one, or check one.")


@app.callback(
    invoke_without_command=True,
    no_args_is_help=False,
    epilog=examples("omx hosts", "omx hosts show kimi", "omx hosts check acme.toml"),
)
def list_hosts(context: typer.Context, as_json: Json = False, directory: Directory = None) -> None:
    if context.invoked_subcommand is None:
        found = hosts.list_hosts(cwd=directory)
        finish(found, _lines(found), as_json=as_json)


@app.command(epilog=examples("omx hosts show kimi"))
def show(host: Annotated[str, typer.Argument(metavar="HOST", help="The host.")]) -> None:
    """Print a host's adapter."""
    typer.echo(hosts.adapter_text(host), nl=False)


@app.command(epilog=examples("omx hosts check acme.toml"))
def check(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The adapter.")], as_json: Json = False
) -> None:
    """Validate an adapter, and try each of its modes in a temporary workspace."""
    result = hosts.check_adapter(file)
    lines: list[Line] = [("good", f"✓ {mode}: found, ended and restored") for mode in result.passed]
    lines += [("bad", f"✗ {error}") for error in result.errors]
    finish(result, [*lines, ("plain", result.summary)], as_json=as_json)


def _lines(found: HostList) -> Iterator[Line]:
    rows = [
        (each.name, each.title, each.source, "has state here" if each.has_state else "")
        for each in found.hosts
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from (("plain", "  ".join(map(str.ljust, row, widths)).rstrip()) for row in rows)
    yield from (("bad", f"✗ {problem}") for problem in found.problems)
