"""The steps that edit or remove a record."""

import contextlib
from pathlib import Path
from typing import Any

from omx.adapter.host import Adapter
from omx.apply.store import Store, Verdict
from omx.errors import OmxError, Unreadable
from omx.journal.operation import Origin
from omx.observe import fields
from omx.observe.records import REREAD_AFTER, interpret, live_entries, named_owner
from omx.plan.steps import Edit, EndEntries, EndRecord, Patch
from omx.system import documents
from omx.text import fill, timestamp


class Superseded(Exception):
    """The file now holds a run that started after the plan was made."""


def load(store: Store, path: Path, format: str = "json") -> dict[str, Any] | None:
    """The file's content, read a second time if the host was in the middle of writing it."""
    try:
        with contextlib.suppress(Unreadable):
            return documents.read_document(path, format)
        store.runtime.clock.sleep(REREAD_AFTER)
        return documents.read_document(path, format)
    except FileNotFoundError:
        return None
    except Unreadable as cause:
        raise OmxError(f"{path}: {cause}") from None


def edited(store: Store, data: dict[str, Any], edit: Edit, nested: str | None = None) -> dict[str, Any]:
    """A dotted key is set only where its object exists, and `active` is set where it is read from."""
    now = {"now": timestamp(store.runtime.clock.now())}
    result = {key: value for key, value in data.items() if key not in edit.drop}
    for key, value in edit.set.items():
        is_nested = key == "active" and key not in data and fields.first(data, [key], nested) is not None
        outer, _, inner = (f"{nested}.{key}" if is_nested else key).partition(".")
        value = fill(value, now) if isinstance(value, str) else value
        if not inner:
            result[key] = value
        elif isinstance(result.get(outer), dict):
            result[outer] = result[outer] | {inner: value}
    return result


def dump(path: Path, data: dict[str, Any]) -> bytes:
    try:
        return documents.dump_json(data)
    except Unreadable as cause:
        raise OmxError(f"{path}: {cause}") from None


def end_record(store: Store, adapter: Adapter, origin: Origin, step: EndRecord) -> None:
    planned, path = step.record, step.record.path

    def decide() -> bytes | Verdict:
        verdict: bytes | Verdict = Verdict.REMOVE
        if not (planned.read_error or planned.is_marker):
            if (data := load(store, path, adapter.records.format)) is None:
                return Verdict.KEEP
            current = interpret(adapter, planned, data)
            if (current.run, named_owner(adapter, data)) != (planned.run, named_owner(adapter, planned.data)):
                if step.strict:
                    raise OmxError(
                        f"{path}: another run has started since omx looked. Run the command again."
                    )
                raise Superseded
            if step.edit and current.integrity_error:
                raise OmxError(
                    f"{path}: it fails the host's integrity check "
                    f"({current.integrity_error}). --force removes it."
                )
            if step.edit:
                verdict = (
                    dump(path, edited(store, data, step.edit, adapter.records.nested))
                    if current.active
                    else Verdict.KEEP
                )
        # The record goes last: as long as it is there, running the command again finds the rest.
        for side_file in step.side_files:
            store.remove(side_file, origin._replace(role="record"))
        return verdict

    store.change(path, origin, decide)


def end_entries(store: Store, adapter: Adapter, origin: Origin, step: EndEntries) -> None:
    path, name = step.record.path, step.entries.name

    def decide() -> bytes | Verdict:
        if (data := load(store, path)) is None:
            return Verdict.KEEP
        listed = live_entries(data, step.entries)
        ended = [
            entry
            for entry in listed
            if named_owner(adapter, entry) in step.ids
            and (step.names is None or fields.first_text(entry, [name]) in step.names)
        ]
        for entry in ended:
            entry.update(step.entries.set)
        if not (remaining := live_entries(data, step.entries)):
            return Verdict.REMOVE
        if all(entry.get(name) != data.get(name) for entry in remaining):  # the top level repeats one entry
            data |= {key: remaining[0][key] for key in (name, "phase") if key in remaining[0]}
        return dump(path, data) if ended else Verdict.KEEP

    store.change(path, origin, decide)


def patch(store: Store, origin: Origin, step: Patch) -> None:
    def decide() -> bytes | Verdict:
        data = load(store, step.path)
        if data is None or (result := edited(store, data, step.edit)) == data:
            return Verdict.KEEP
        return dump(step.path, result)

    store.change(step.path, origin, decide)
