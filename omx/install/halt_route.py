"""Installs and removes what a client's driver needs in order to halt a running session."""

import json
import os
from pathlib import Path

from omx.adapter.client import Client
from omx.clients.protocol import HookEntry, Registration, RouteSetup
from omx.install import json_splice, json_values, owned_files
from omx.install.settings_file import LABEL, SettingsFile
from omx.install.user_file import editing
from omx.install.writer import Writer
from omx.report.install_results import Part, settle
from omx.runtime import Runtime

_LABEL = f"{LABEL}halt; "


class HaltRoute:
    def __init__(self, runtime: Runtime, client: Client, needs: RouteSetup) -> None:
        self.needs = needs
        self.settings = SettingsFile(client.hook, runtime.env) if client.hook else None
        self._owner = f"{client.name} halt-route"

    def installed(self) -> list[HookEntry]:
        return self.settings.entries(is_own) if self.settings else []

    def install(self, writer: Writer, part: Part) -> None:
        """Write the settings last, since a running client obeys them at once."""
        if self.settings:  # These raise for settings that cannot be used, before anything is written.
            self.settings.check_shell()
            self.settings.entries(is_own)
        is_changed = owned_files.write_owned(writer, self._owner, self.needs.files)
        for registration in self.needs.registrations:
            is_changed |= _register(writer, registration)
        is_changed |= self._update_settings(writer)
        is_changed |= owned_files.remove_owned(writer, self._owner, keep=self.needs.files)
        settle(part, self._place(), is_changed=is_changed, is_removal=False)

    def remove(self, writer: Writer, part: Part) -> None:
        is_changed = False
        if self.settings:
            if self.installed() and not writer.values.get(self._owner):
                self._update_settings(writer)  # the record of the values was lost, and this renews it
            is_changed = self.settings.update(writer, is_own, [], owner=self._owner)
        for registration in self.needs.registrations:
            is_changed |= _unregister(writer, registration)
        for folder in self.needs.scratch_folders:
            writer.remove_scratch(folder)
        owned_files.adopt(writer, self._owner, self.needs.files)
        is_changed |= owned_files.remove_owned(writer, self._owner)
        settle(part, self._place(), is_changed=is_changed, is_removal=True)

    def _update_settings(self, writer: Writer) -> bool:
        if self.settings is None:
            return False
        hooks = [entry._replace(command=_LABEL + entry.command) for entry in self.needs.hooks]
        return self.settings.update(writer, is_own, hooks, owner=self._owner, values=self.needs.settings)

    def _place(self) -> Path:
        return self.settings.path if self.settings else Path(os.path.commonpath(list(self.needs.files)))


def is_own(command: str) -> bool:
    return command.startswith(_LABEL)


def _register(writer: Writer, registration: Registration) -> bool:
    with editing(writer, registration.path) as draft:
        draft.holds_own_entries = True
        if json_values.value_at(draft.text, registration.keys) is json_values.MISSING:
            text = draft.text or json.dumps(registration.blank, indent=2)
            draft.text = json_values.set_values(text, {registration.keys: registration.value}, {}, draft.made)
    return draft.is_changed


def _unregister(writer: Writer, registration: Registration) -> bool:
    with editing(writer, registration.path) as draft:
        if json_values.value_at(draft.text, registration.keys) is not json_values.MISSING:
            text = json_splice.remove(draft.text, registration.keys)
            draft.text = json_values.remove_empty(text, draft.made)
            draft.is_blank = json_values.parse(draft.text) == registration.blank
    return draft.is_changed
