"""Performs the steps that edit or remove a record."""

import contextlib
from pathlib import Path
from typing import Any

from omx.adapter.host import Adapter
from omx.apply.store import Store, Verdict
from omx.errors import OmxError, Unreadable
from omx.journal.operation import Origin
from omx.observe import fields
from omx.observe.records import REREAD_AFTER, Record, interpret, named_owner
from omx.plan.steps import Edit, EndRecord, Patch
from omx.system import documents, files
from omx.text import fill, timestamp


class Superseded(Exception):
    """The file now holds a run that started after the plan was made."""


def load(store: Store, path: Path, format: str = "json") -> dict[str, Any] | None:
    """Read a file, and read it again if the host was writing it. Return None if it is gone."""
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
    """Return a copy of the data with the edit made. Activity is set where it is read from."""
    now = timestamp(store.runtime.clock.now())
    result = {key: value for key, value in data.items() if key not in edit.drop}
    for key, value in edit.set.items():
        if isinstance(value, str):
            value = fill(value, {"now": now})
        if key in edit.activity_keys and _is_only_nested(data, key, nested):
            key = f"{nested}.{key}"
        result = _with_value(result, key.split("."), value)
    return result


def _is_only_nested(data: dict[str, Any], key: str, nested: str | None) -> bool:
    return fields.first(data, [key]) is None and fields.first(data, [key], nested) is not None


def _with_value(data: dict[str, Any], keys: list[str], value: object) -> dict[str, Any]:
    """Set a value inside nested objects, but create none: a record without one has no use for the value."""
    key, *deeper = keys
    if not deeper:
        return data | {key: value}
    if isinstance(data.get(key), dict):
        return data | {key: _with_value(data[key], deeper, value)}
    return data


def dump(path: Path, data: dict[str, Any]) -> bytes:
    """Return the new content for a file. Any byte in its texts that is not UTF-8 stays as it is."""
    try:
        content = documents.dump_json(data)
    except Unreadable as cause:
        raise OmxError(f"{path}: {cause}") from None
    if "\N{REPLACEMENT CHARACTER}".encode() in content:
        # A file that is gone or damaged by now has nothing to keep.
        with contextlib.suppress(OSError, Unreadable, ValueError):
            return documents.restore_odd_bytes(content, files.read(path))
    return content


def end_record(store: Store, adapter: Adapter, origin: Origin, step: EndRecord) -> None:
    def decide() -> bytes | Verdict:
        planned = step.record
        verdict: bytes | Verdict = Verdict.REMOVE
        if not (planned.read_error or planned.is_auxiliary):
            data = load(store, planned.path, adapter.format_of(planned.mode))
            if data is None:
                return Verdict.KEEP
            current = interpret(adapter, planned, data)
            _check_is_same_run(adapter, step, current)
            if step.edit and current.active:
                verdict = dump(planned.path, edited(store, data, step.edit, adapter.records.nested))
            elif step.edit:
                verdict = Verdict.KEEP
        # The record goes last: as long as it is there, running the command again finds the rest.
        for side_file in step.side_files:
            store.remove(side_file, origin._replace(role="record"))
        return verdict

    store.change(step.record.path, origin, decide)


def _check_is_same_run(adapter: Adapter, step: EndRecord, current: Record) -> None:
    """Raise unless the file, read under the lock, still holds the planned run in a state that can end."""
    planned = step.record
    if current.run != planned.run or named_owner(adapter, current.data) != named_owner(adapter, planned.data):
        if step.strict:
            raise OmxError(
                f"{planned.path}: another run has started since omx looked. Run the command again."
            )
        raise Superseded
    if step.edit and current.integrity_error:
        cause = f"it fails the host's integrity check ({current.integrity_error})"
        raise OmxError(f"{planned.path}: {cause}. --force removes it.")


def patch(store: Store, origin: Origin, step: Patch) -> None:
    def decide() -> bytes | Verdict:
        data = load(store, step.path)
        if data is None:
            return Verdict.KEEP
        result = edited(store, data, step.edit)
        return Verdict.KEEP if result == data else dump(step.path, result)

    store.change(step.path, origin, decide)
