"""Defines `omx hosts`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from omx.cli.common import Directory, Json, examples, new_app
from omx.cli.output import finish
from omx.commands import hosts
from omx.commands.hosts import add_adapter, check_adapter
from omx.results.install import CheckResult, HostList
from omx.text import Line

app = new_app("List the plugins and clients that omx knows, or add one.")

File = Annotated[Path, typer.Argument(metavar="FILE", hidden=True)]
SampleFolder = Annotated[
    Path | None,
    typer.Option(
        "--sample",
        metavar="DIR",
        help="Also try it on this project: on a copy of a host's state, or on a client's transcripts.",
    ),
]


@app.callback(
    invoke_without_command=True,
    no_args_is_help=False,
    epilog=examples("omx hosts", "omx hosts show kimi", "omx hosts check acme.toml"),
)
def list_hosts(context: typer.Context, as_json: Json = False, directory: Directory = None) -> None:
    if context.invoked_subcommand is None:
        host_list = hosts.list_hosts(cwd=directory)
        finish(host_list, _lines(host_list), as_json=as_json)


@app.command(epilog=examples("omx hosts show kimi"))
def show(host: Annotated[str, typer.Argument(metavar="NAME", hidden=True)]) -> None:
    """Print the adapter of a host or a client."""
    typer.echo(hosts.adapter_text(host), nl=False)


@app.command(epilog=examples("omx hosts check acme.toml"))
def check(file: File, sample: SampleFolder = None, as_json: Json = False) -> None:
    """Check the adapter in FILE. A host's is tried on a temporary project."""
    result = check_adapter(file, sample)
    finish(result, _check_lines(result), as_json=as_json)


@app.command(epilog=examples("omx hosts add acme.toml"))
def add(file: File, sample: SampleFolder = None, as_json: Json = False) -> None:
    """Check the adapter in FILE, and install it if it works."""
    result = add_adapter(file, sample)
    finish(result, _check_lines(result), as_json=as_json)


def _check_lines(result: CheckResult) -> Iterator[Line]:
    for mode in result.passed:
        yield "good", f"✓ {mode}: found, ended and restored"
    for mode in result.sample:
        yield "good", f"✓ in the sample, {mode}: found, ended and restored"
    for error in result.errors:
        yield "bad", f"✗ {error}"
    for note in result.notes:
        yield "faint", f"· {note}"
    yield "verbatim", result.summary


def _lines(host_list: HostList) -> Iterator[Line]:
    rows = [
        (each.name, each.title, each.source, "has state here" if each.has_state else "")
        for each in host_list.hosts
    ]
    yield from _columns(rows)
    yield "heading", "Clients"
    rows = []
    for client in host_list.clients:
        tested = f"tested with {client.tested_version}" if client.tested_version else "untested"
        rows.append((client.name, client.title, client.source, tested))
    yield from _columns(rows)
    for problem in host_list.problems:
        yield "bad", f"✗ {problem}"


def _columns(rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "plain", "  ".join(map(str.ljust, row, widths)).rstrip()
