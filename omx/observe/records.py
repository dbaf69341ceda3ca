"""The mode files in a root, and whose each one is."""

import os
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

from omx.adapter.host import Adapter
from omx.adapter.modes import Claims, Entries, Mode
from omx.errors import Unreadable
from omx.observe import fields, workflow
from omx.observe.roots import Root
from omx.runtime import Runtime
from omx.system import documents, files
from omx.system.documents import Data
from omx.text import shorten

REREAD_AFTER = 0.05  # seconds; ample for a host that is rewriting a file in place
_FINISHED = ("complete", "completed", "cancelled", "failed")


class Record(NamedTuple):
    root: Root
    path: Path
    name: str
    mode: Mode | None  # None if the adapter does not know it
    owner: str | None
    data: Data
    active: bool = False
    run: str | None = None
    phase: str | None = None
    touched: float = 0
    read_error: str | None = None  # why it cannot be read
    integrity_error: str | None = None  # why the host rejects it, and blocks
    side_files: tuple[Path, ...] = ()

    @property
    def live(self) -> bool:
        """Active, or unreadable and so perhaps active."""
        return self.active or self.read_error is not None

    @property
    def team_kind(self) -> str | None:
        return self.mode.team if self.mode else None

    @property
    def exemption(self) -> str | None:
        """Why only the host can close this run, if so."""
        rule = self.mode.exemption if self.mode else None
        return rule.message if rule and fields.matches(self.data, rule.match) else None

    @property
    def is_root_level(self) -> bool:
        return self.path.parent in (self.root.state, self.root.path)

    @property
    def is_marker(self) -> bool:
        """Whether it is one of the two files that stand in for a record of a mode with claims."""
        claims = self.mode.claims if self.mode else None
        return claims is not None and self.path.name in (claims.marker, claims.summary)

    @property
    def paused(self) -> bool:
        can_pause = self.mode is not None and self.mode.treatment == "pause"
        return can_pause and not self.live and self.phase not in _FINISHED


def interpret(adapter: Adapter, found: Record, data: Data) -> Record:
    """The record that this content makes of a file."""
    form, mode = adapter.records, found.mode
    run, phase = (fields.first(data, names, form.nested) for names in (form.run, form.phase))
    integrity_error = workflow.integrity_error(data) if mode and mode.integrity else None
    flagged = form.active == "exists" or fields.truthy(fields.first(data, ["active"], form.nested))
    return found._replace(
        data=data,
        active=flagged or integrity_error is not None,
        run=None if run is None else shorten(run),
        phase=None if phase is None else shorten(phase),
        touched=fields.newest(data, form.timestamps, form.nested) or files.modified(found.path),
        integrity_error=integrity_error,
    )


def live_entries(data: Data, entries: Entries) -> list[dict[str, Any]]:
    listed = data.get(entries.field)
    found = (entry for entry in listed if isinstance(entry, dict)) if isinstance(listed, list) else ()
    return [entry for entry in found if entry.get("active") is not False]


def named_owner(adapter: Adapter, data: Data) -> str | None:
    """The session that a record names. What is no valid id names nobody, for the host as well."""
    names = (fields.first(data, [name], adapter.records.nested) for name in adapter.records.owner)
    return next((name for name in names if adapter.sessions.is_valid(name)), None)


class RecordReader:
    """Reads one root. `listing` ends up with the names in each folder that can hold records."""

    def __init__(self, runtime: Runtime, adapter: Adapter, root: Root, aliases: Mapping[str, str]) -> None:
        self.runtime, self.adapter, self.root, self.aliases = runtime, adapter, root, aliases
        self.listing: dict[Path, list[str]] = {}
        self.prefix, _, self.suffix = adapter.records.file.partition("{mode}")
        # A bare `{mode}.json` also fits plans and settings, which a reset must not take for modes.
        self.is_distinctive = bool(self.prefix or Path(f"x{self.suffix}").stem != "x")
        self.current = read_pointer(adapter, root)[0]
        self.has_waited = False

    def read(self) -> Iterator[Record]:
        state = self.root.state
        yield from self._folder(state, None)
        for mode in self.adapter.modes:
            if mode.claims and state in self.listing:
                yield from self._claims(mode, mode.claims)
        if self.adapter.records.beside_state and self.root.path != state:
            yield from (record for record in self._folder(self.root.path, None) if record.mode)
        if self.adapter.sessions.folder:
            sessions = state / self.adapter.sessions.folder
            yield from self._folder(sessions, None, holds_records=False)
            for index, name in enumerate(self.listing.pop(sessions, []), 1):
                if index % 500 == 0:
                    self.runtime.progress(f"Reading sessions: {index}")
                yield from self._folder(sessions / name, self._session(name))

    def _session(self, name: str | None) -> str | None:
        return self.aliases.get(name, name) if name and self.adapter.sessions.is_valid(name) else None

    def _folder(self, folder: Path, session: str | None, *, holds_records: bool = True) -> Iterator[Record]:
        try:
            if folder.is_symlink():
                raise Unreadable("it is a symbolic link, which omx does not follow")
            names = self.listing[folder] = sorted(os.listdir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return
        except (OSError, Unreadable) as error:
            cause = error.strerror if isinstance(error, OSError) else str(error)
            yield Record(self.root, folder, folder.name, None, session, {}, read_error=cause)
            return
        found = [record for name in names if holds_records for record in self._file(folder / name, session)]
        found = [self._with_side_files(record) for record in found]
        spoken_for = {path for record in found if record.live for path in record.side_files}
        yield from (record for record in found if record.mode or record.path not in spoken_for)

    def _file(self, path: Path, session: str | None) -> Iterator[Record]:
        form, file = self.adapter.records, path.name
        if not (file.startswith(self.prefix) and file.endswith(self.suffix)):
            return
        name = file.removeprefix(self.prefix).removesuffix(self.suffix)
        mode = self.adapter.mode_named.get(name)
        if mode is None and (not form.report_unknown or any(fnmatchcase(file, p) for p in form.bookkeeping)):
            return
        found = Record(self.root, path, mode.name if mode else name, mode, session, {})
        if found.is_root_level:
            found = found._replace(owner=self._session(self.current))
        try:
            data = self._load(path)
        except FileNotFoundError:
            return
        except Unreadable as cause:
            if mode or self.is_distinctive:
                yield found._replace(read_error=str(cause), touched=files.modified(path))
            return
        if not (mode or self.is_distinctive or "active" in data):
            return
        owner = self._session(named_owner(self.adapter, data)) or found.owner
        record = interpret(self.adapter, found._replace(owner=owner), data)
        if mode and mode.entries and (entries := live_entries(data, mode.entries)):
            owners = (self._session(named_owner(self.adapter, entry)) or owner for entry in entries)
            yield from (record._replace(owner=each, active=True) for each in dict.fromkeys(owners))
        else:
            yield record

    def _load(self, path: Path) -> Data:
        try:
            return documents.read_document(path, self.adapter.records.format)
        except Unreadable:
            # One wait for each root, and then only for files that are being written right now.
            if not self.has_waited or abs(self.runtime.clock.now() - files.modified(path)) < REREAD_AFTER:
                self.runtime.clock.sleep(REREAD_AFTER)
                self.has_waited = True
            return documents.read_document(path, self.adapter.records.format)

    def _with_side_files(self, record: Record) -> Record:
        """Those beside it that name no other session or mode, and root-level ones that name its session."""
        if record.mode is None or record.mode.entries:
            return record
        found = []
        for folder in dict.fromkeys([record.path.parent, self.root.state]):
            for name in self.adapter.side_files_of(record.mode):
                if name in self.listing.get(folder, ()):
                    data = documents.peek(folder / name)
                    owner = self._session(named_owner(self.adapter, data))
                    is_ours = owner == record.owner if owner else folder == record.path.parent
                    about = self.adapter.mode_named.get(fields.first_text(data, ["mode"]) or "", record.mode)
                    if is_ours and about is record.mode:
                        found.append(folder / name)
        return record._replace(side_files=tuple(found)) if found else record

    def _claims(self, mode: Mode, claims: Claims) -> Iterator[Record]:
        """The marker and the summary. They name no session, whatever their own `session_id` says."""
        state = self.root.state
        present = [state / name for name in (claims.marker, claims.summary) if name in self.listing[state]]
        for path in present:
            found = Record(self.root, path, mode.name, mode, None, {})
            record = interpret(self.adapter, found, documents.peek(state / claims.summary))._replace(run=None)
            is_marker = path.name == claims.marker
            yield record._replace(active=True, side_files=tuple(present[1:])) if is_marker else record


def read_pointer(adapter: Adapter, root: Root) -> tuple[str | None, dict[str, str]]:
    """The session that the root's pointer file names, and the other ids that stand for it."""
    pointer = adapter.sessions.pointer
    data = documents.peek(root.state / pointer.file) if pointer else {}
    if pointer is None or not adapter.sessions.is_valid(current := data.get(pointer.field)):
        return None, {}
    aliases = (data.get(name) for name in pointer.aliases)
    return current, {str(alias): str(current) for alias in aliases if adapter.sessions.is_valid(alias)}
