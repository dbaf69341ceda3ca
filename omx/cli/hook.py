from typing import Annotated

import typer

from omx.cli.common import OneHost, examples, new_app
from omx.cli.skill import Client, conclude
from omx.commands.options import load_adapters
from omx.install import hook as hooks

app = new_app("Make the stop word cancel with no model call.")


@app.command(
    epilog=examples("omx hook install --host kimi", "omx hook install --host claude --replace-cancel")
)
def install(
    host: OneHost,
    client: Client = None,
    replace_cancel: Annotated[
        bool, typer.Option("--replace-cancel", help="Also answer calls of the plugin's own cancel skill.")
    ] = False,
) -> None:
    """Add the prompt hook to the client's user settings, and keep all else in them."""
    conclude(hooks.install(load_adapters().get(host), client, take_over=replace_cancel))


@app.command(epilog=examples("omx hook uninstall --host claude"))
def uninstall(host: OneHost, client: Client = None) -> None:
    """Take the hook out of the client's user settings."""
    conclude(hooks.uninstall(load_adapters().get(host), client))
