"""Changes omx's entries in the files of a user or a client, and keeps their links, modes and other bytes."""

import contextlib
import importlib
import json
import os
import stat
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from omx.adapter.client import Hook
from omx.clients.protocol import HookEntry, Registration
from omx.errors import OmxError, Unreadable
from omx.install import json_splice, json_values
from omx.install.ledger import Writer
from omx.system import files
from omx.system.platforms import platform

_BOM = "\ufeff"
_FILE = "file"  # in `made`, this says that omx created the file itself
MARK = "omx-cli"  # each of omx's entries in a client's file has this in it
# Each of omx's commands begins like this. The shell ignores it, and the installer knows its own by it.
LABEL = f": {MARK} "
IsOwn = Callable[[str], bool]


@dataclass
class Draft:
    text: str
    made: set[str]  # the places in the file that omx added
    holds_own_entries: bool = False  # once none is left, `made` is forgotten
    is_blank: bool = False  # nothing of anyone's is left, so a file that omx created can go
    is_changed: bool = False


@contextlib.contextmanager
def reading(path: Path) -> Iterator[str]:
    """Yield a file's text, which is empty if it is missing. What cannot be parsed becomes an OmxError."""
    with _naming(path):
        yield _read(files.real(path)).removeprefix(_BOM)


@contextlib.contextmanager
def editing(writer: Writer, path: Path) -> Iterator[Draft]:
    """Yield a draft of a file, and save it if its text has changed."""
    target = files.real(path)
    prefix = f"{target}#"
    recorded = {name for name in writer.made if name.startswith(prefix)}
    with _naming(path):
        stored = _read(target)
        before = stored.removeprefix(_BOM)
        draft = Draft(before, {name.removeprefix(prefix) for name in recorded})
        yield draft
        draft.is_changed = draft.text != before
        if draft.is_changed:
            _save(writer, target, stored.removesuffix(before) + draft.text, draft)
    writer.made -= recorded
    if draft.holds_own_entries:
        writer.made.update(prefix + place for place in draft.made)


def _read(file: Path) -> str:
    if not os.path.lexists(file):
        return ""
    try:
        return files.read(file).decode()
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8") from None


def _save(writer: Writer, file: Path, text: str, draft: Draft) -> None:
    if not os.path.lexists(file):
        draft.made.add(_FILE)
        writer.write(file, text.encode(), 0o600)
    elif not os.access(file, os.W_OK):
        raise Unreadable("it is read-only")
    elif draft.is_blank and _FILE in draft.made:
        writer.remove(file)
    else:
        writer.write(file, text.encode(), stat.S_IMODE(file.stat().st_mode))


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (Unreadable, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise OmxError(f"{path} was left as it is: {cause}. Fix that, and run the command again.") from None


class SettingsFile:
    """Stands for a client's settings. Each method raises OmxError if the file cannot be used."""

    def __init__(self, hook: Hook, env: Mapping[str, str]) -> None:
        self.hook, self._env = hook, env
        self.path = files.expand(hook.file, env)
        # This is json_groups or toml_tables. Only the second needs tomlkit, which is slow to import.
        self._format = importlib.import_module(f"omx.install.{hook.format.replace('-', '_')}")

    def entries(self, is_own: IsOwn) -> list[HookEntry]:
        with reading(self.path) as text:
            return self._own(text, is_own)

    def check_shell(self) -> None:
        """Raise OmxError unless the client will run a hook in a POSIX shell."""
        if not (platform.hooks_run_in_sh or (self.hook.posix_on_windows and platform.posix_shell(self._env))):
            step = "Install Git for Windows, and run the command again."
            raise OmxError(f"omx's gate needs a POSIX shell. {step}")

    def update(
        self,
        writer: Writer,
        is_own: IsOwn,
        wanted: Sequence[HookEntry],
        *,
        owner: str = "",
        values: Mapping[tuple[str, ...], object] | None = None,
        vacated: Collection[str] = (),
    ) -> bool:
        """Make `wanted` the only own hooks, and `values` the owner's only values. Say if the file changed.

        The key of a `vacated` event goes once it is empty, even if omx has no record of adding it.
        """
        replaced = dict(writer.values.get(owner, {}))
        with editing(writer, self.path) as draft:
            self._set_hooks(draft, is_own, wanted)
            if self.hook.format == "json-groups":  # A TOML table leaves no empty container behind.
                emptied = {f"/hooks/{event}" for event in vacated} - draft.made
                text = json_values.remove_empty(draft.text, emptied)
                text = json_values.set_values(text, values or {}, replaced, draft.made)
                draft.text = json_values.remove_empty(text, draft.made)
            draft.holds_own_entries = MARK in draft.text or bool(replaced)
            draft.is_blank = not draft.text
        writer.values[owner] = replaced
        return draft.is_changed

    def _own(self, text: str, is_own: IsOwn) -> list[HookEntry]:
        return [entry for entry in self._format.entries(text) if is_own(entry.command)]

    def _set_hooks(self, draft: Draft, is_own: IsOwn, wanted: Sequence[HookEntry]) -> None:
        """Remove the own hooks that are not wanted, and add those that are missing."""
        missing = {_identity(entry): entry for entry in wanted}
        for entry in self._own(draft.text, is_own):
            if missing.pop(_identity(entry), None) is None:
                draft.text = self._format.remove(draft.text, entry)
        for entry in missing.values():
            draft.text = self._format.add(draft.text, entry, draft.made)


def _identity(entry: HookEntry) -> tuple[str, str, str]:
    """Return what makes two hooks the same. The timeout is the user's to change."""
    return entry.event, str(entry.matcher), entry.command


def register(writer: Writer, registration: Registration) -> bool:
    with editing(writer, registration.path) as draft:
        draft.holds_own_entries = True
        text = draft.text or json.dumps(registration.blank, indent=2)
        keys, place = registration.keys, _find(text, registration)
        if registration.id_key is None:
            if place is None:
                draft.text = json_values.set_values(text, {keys: registration.value}, {}, draft.made)
        elif place is None:
            text = json_values.ensure(text, keys, list, draft.made)
            draft.text = json_splice.append(text, keys, registration.value)
        else:
            stored = json_values.value_at(text, keys)[place[-1]]
            if (wanted := stored | registration.value) != stored:
                draft.text = json_splice.replace(text, place, json.dumps(wanted))[0]
    return draft.is_changed


def unregister(writer: Writer, registration: Registration) -> bool:
    with editing(writer, registration.path) as draft:
        if place := _find(draft.text, registration):
            draft.text = json_values.remove_empty(json_splice.remove(draft.text, place), draft.made)
            draft.is_blank = json_values.parse(draft.text) == registration.blank
        draft.holds_own_entries = MARK in draft.text
    return draft.is_changed


def _find(text: str, registration: Registration) -> json_splice.Keys | None:
    """Return the way to omx's entry, if it is there."""
    present, key = json_values.value_at(text, registration.keys), registration.id_key
    if key is None:
        return None if present is json_values.MISSING else registration.keys
    for index, entry in enumerate(present if isinstance(present, list) else []):
        if isinstance(entry, dict) and entry.get(key) == registration.value[key]:
            return [*registration.keys, index]
    return None
