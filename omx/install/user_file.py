"""Edits a file that belongs to the user or to a client, and keeps its links, its mode and its BOM."""

import contextlib
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from omx.errors import OmxError, Unreadable
from omx.install.writer import Writer
from omx.system import files

_BOM = "\ufeff"
_FILE = "file"  # in `made`, this says that omx created the file itself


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
