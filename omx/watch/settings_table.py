"""Edits the table `[limits]` of the settings, and keeps the user's comments and other keys."""

import codecs
import os
import stat
from collections.abc import Mapping

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Table

from omx.errors import OmxError, UsageError
from omx.settings import settings_file
from omx.system import documents, files


def change_limits(changes: Mapping[str, object] | None) -> None:
    """Set these keys, and remove those whose value is "none". None removes them all. Raises UsageError."""
    path = files.real(settings_file())
    exists = os.path.lexists(path)
    try:
        if exists:
            documents.read_toml(path)  # It names what is wrong with the file.
        before = files.read(path) if exists else b""
        document = tomlkit.parse(before.decode("utf-8-sig").replace("\r\n", "\n"))
    except (OmxError, TOMLKitError) as error:
        raise UsageError(error if isinstance(error, OmxError) else f"{path}: {error}") from None
    if changes is None and "limits" not in document:
        return
    table = document.setdefault("limits", tomlkit.table())
    if not isinstance(table, dict):
        raise UsageError(f"{path}: limits has to be a table.")
    changes = dict.fromkeys(table, "none") if changes is None else changes
    is_emptied = all(value == "none" for value in (dict(table) | dict(changes)).values())
    for name, value in changes.items() if isinstance(table, Table) or not is_emptied else ():
        if value == "none":
            table.pop(name, None)
        else:
            table[name] = value
    # A table that is written inline or as dotted keys has no comment of its own.
    if is_emptied and not (isinstance(table, Table) and "#" in tomlkit.dumps({"limits": table})):
        del document["limits"]
    text = tomlkit.dumps(document).replace("\n", "\r\n" if b"\r\n" in before else "\n")
    if not text.strip() and not settings_file().is_symlink():  # Even an empty file slows every command.
        files.discard(path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
    files.replace(path, mark + text.encode(), stat.S_IMODE(path.stat().st_mode) if exists else 0o600)
