"""Puts each of omx's hooks where no version of its client is harmed by it.

One settings file serves every copy of a client that a user has, and an old one ignores the user's own
settings if it finds an event there that it does not know. So a hook for a newer event goes into a plugin.
"""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from omx.adapter.client import Client, Hook
from omx.clients.driver import driver_of
from omx.clients.protocol import HookEntry, HookPlugin, RouteSetup
from omx.errors import OmxError
from omx.install import json_groups
from omx.install.ledger import Writer, adopt, remove_owned, write_owned
from omx.install.settings_file import IsOwn, SettingsFile, reading, register, unregister
from omx.runtime import Runtime
from omx.system import documents

SetSettings = Callable[[Writer, RouteSetup | None], bool]  # None takes omx's settings out


class ClientHooks:
    """Stands for the settings file and the plugin together. Each method may raise OmxError."""

    def __init__(self, runtime: Runtime, client: Client, hook: Hook) -> None:
        self.runtime, self.client = runtime, client
        self.settings = SettingsFile(hook, runtime.env)
        self._owner = f"{client.name} hook-plugin"

    @cached_property
    def plugin(self) -> HookPlugin | None:
        """Ask the driver and not the adapter, which may be a user's copy from an earlier release."""
        needs = driver_of(self.runtime, self.client).route_setup()
        return needs.hook_plugin if needs else None

    def entries(self, is_own: IsOwn) -> list[HookEntry]:
        in_plugin = [entry for entry in self._in_plugin() if is_own(entry.command)]
        return self.settings.entries(is_own) + in_plugin

    def harm(self, is_own: IsOwn) -> str | None:
        """Say what old clients lose through the hooks that an earlier release put into the settings."""
        events = self._misplaced(is_own)
        if self.plugin is None or not events:
            return None
        return (
            f"Older versions of {self.client.title} ignore {self.plugin.ignored} in {self.settings.path}, "
            f"because omx has put a hook there for {' and '.join(events)}, which they do not know."
        )

    def update(
        self,
        writer: Writer,
        is_own: IsOwn,
        wanted: Sequence[HookEntry],
        *,
        owner: str = "",
        values: Mapping[tuple[str, ...], object] | None = None,
    ) -> bool:
        """Make `wanted` the only own hooks, and `values` the owner's only values. Say if anything changed."""
        common = [entry for entry in wanted if not self._is_newer(entry)]
        newer = [entry for entry in wanted if self._is_newer(entry)]
        stored = self._in_plugin()
        others = [entry for entry in stored if not is_own(entry.command)]
        vacated = self._misplaced(is_own)  # an older client refuses even an empty list for such an event
        is_changed = self.settings.update(writer, is_own, common, owner=owner, values=values, vacated=vacated)
        if plugin := self.plugin:
            # Sorted, the plugin's file is the same whichever part wrote it last.
            hooks = sorted(others + newer or stored, key=lambda entry: (entry.event, entry.command))
            if newer or (others and others != stored):
                is_changed |= put(writer, self._owner, plugin.holding(hooks), self._set_values)
            elif not others and (os.path.lexists(plugin.hooks_file) or writer.owned.get(self._owner)):
                take_back(writer, self._owner, plugin.holding(hooks), self._set_values, is_there=True)
                return True
        return is_changed

    def _misplaced(self, is_own: IsOwn) -> list[str]:
        return sorted({entry.event for entry in self.settings.entries(is_own) if self._is_newer(entry)})

    def _is_newer(self, entry: HookEntry) -> bool:
        return self.plugin is not None and entry.event not in self.plugin.common_events

    def _in_plugin(self) -> list[HookEntry]:
        """List the plugin's hooks. The file is omx's own, so a damaged one is simply written anew."""
        if self.plugin is None:
            return []
        with contextlib.suppress(OmxError, TypeError), reading(self.plugin.hooks_file) as text:
            tables = documents.peek(self.plugin.hooks_file).get("hooks")
            if isinstance(tables, list):
                return [HookEntry(**({"matcher": None} | table)) for table in tables]
            return json_groups.entries(text)
        return []

    def _set_values(self, writer: Writer, needs: RouteSetup | None) -> bool:
        values = needs and needs.settings
        return self.settings.update(writer, lambda command: False, [], owner=self._owner, values=values)


def put(writer: Writer, owner: str, needs: RouteSetup, set_settings: SetSettings) -> bool:
    """Install a set-up, and say if anything changed. The settings go last: a client obeys them at once."""
    is_changed = write_owned(writer, owner, needs.files)
    for registration in needs.registrations:
        is_changed |= register(writer, registration)
    is_changed |= set_settings(writer, needs)
    return remove_owned(writer, owner, keep=needs.files) or is_changed


def take_back(
    writer: Writer, owner: str, needs: RouteSetup, set_settings: SetSettings, *, is_there: bool
) -> bool:
    if is_there and not writer.values.get(owner):
        set_settings(writer, needs)  # the record of the values was lost, and this renews it
    is_changed = set_settings(writer, None)
    for registration in needs.registrations:
        is_changed |= unregister(writer, registration)
    for folder in needs.scratch_folders:
        writer.remove_scratch(folder)
    adopt(writer, owner, needs.files)
    return remove_owned(writer, owner) or is_changed
