"""Chooses the clients that a command installs into."""

import os
import shutil
from collections.abc import Mapping, Sequence

from omx.adapter.client import Client
from omx.adapter.host import Adapter
from omx.adapter.loading import Adapters
from omx.errors import UsageError
from omx.system import files


def is_installed(client: Client, env: Mapping[str, str]) -> bool:
    """Say whether the user has this client: its folder exists, or its program is on the PATH."""
    return os.path.isdir(files.expand(client.home, env)) or program_of(client, env) is not None


def program_of(client: Client, env: Mapping[str, str]) -> str | None:
    for name in client.programs:
        if path := shutil.which(name, path=env.get("PATH", "")):
            return path
    return None


def clients_named(adapters: Adapters, adapter: Adapter, name: str | None) -> list[Client]:
    """Return the host's client of this name, or all its clients."""
    clients = adapters.clients_of(adapter)
    if not clients:
        raise UsageError(f"The adapter of {adapter.name!r} has no `clients`, so there is nowhere to install.")
    found = [client for client in clients if name in (None, client.name)]
    if not found:
        valid = ", ".join(client.name for client in clients)
        raise UsageError(f"{adapter.title} runs on no client {name!r}. Its clients are: {valid}.")
    return found


def installed_or_first(clients: Sequence[Client], env: Mapping[str, str]) -> list[Client]:
    return [client for client in clients if is_installed(client, env)] or list(clients[:1])
