"""The `omx` program: its commands, loaded only when asked for, and its one error boundary."""

import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_command

import omx
from omx.cli.common import examples
from omx.cli.output import fail
from omx.errors import OmxError, explain

COMMANDS = ("cancel", "status", "undo", "log", "resume", "orphans", "state", "skill", "hook", "hosts", "demo")


class LazyGroup(TyperGroup):
    """Each command is the `app` of the module of its name."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if cmd_name not in COMMANDS:
            return None
        command = get_command(importlib.import_module(f"omx.cli.{cmd_name}").app)
        command.name = cmd_name
        return command


app = typer.Typer(cls=LazyGroup, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"omx {omx.__version__}")
        raise typer.Exit


@app.callback(
    epilog=examples(
        "omx status", "omx cancel --host claude", "omx cancel --host kimi", "omx undo", "omx demo"
    ),
    context_settings={"help_option_names": ["-h", "--help"]},
)
def main(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """The off switch for coding-agent plugins.

    It stops, it stops only what was asked, it loses nothing, and it tells the truth.
    """


def run(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a narrow locale must not hide the report
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app(arguments)
    except (OmxError, OSError) as error:
        code = error.exit_code if isinstance(error, OmxError) else 1
        fail(explain(error), code, as_json="--json" in arguments)
    except SystemExit as stop:
        if stop.code == 130:
            fail("Interrupted. Run the same command again to finish.", 130, as_json="--json" in arguments)
        raise
