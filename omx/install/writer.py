"""Makes every change to a client's files, and remembers in `installed.json` what has to be taken back."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from omx.system import documents, files, ownership


class Writer:
    """Changes files. It removes a folder only if it created that folder, and only once it is empty.

    `made` has those folders, and the settings files and JSON keys that omx added, as `FILE#PLACE`.
    `owned` has the files that are omx's alone, and `values` the settings that it set, by who needs them.
    """

    def __init__(self, stored: documents.Data) -> None:
        self.made = set(_strings(stored.get("made")))
        self.owned = {key: _strings(paths) for key, paths in _object(stored.get("owned")).items()}
        self.values = {key: dict(_object(values)) for key, values in _object(stored.get("values")).items()}

    def write(self, path: Path, content: bytes, mode: int) -> None:
        self.make_parents(path)
        files.replace(path, content, mode)

    def rename(self, path: Path, new_path: Path) -> None:
        path.rename(new_path)

    def remove(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self.tidy(path.parent)

    def remove_if_empty(self, folder: Path) -> None:
        with contextlib.suppress(OSError):
            folder.rmdir()

    def remove_scratch(self, folder: Path) -> None:
        """Remove a folder of omx's own with all that the hooks have put into it."""
        files.discard(folder)
        self.remove_if_empty(folder.parent)
        self.tidy(folder)

    def make_parents(self, path: Path) -> None:
        """Create the folders that `path` needs."""
        self.made.update(ownership.make_folders(path.parent))

    def tidy(self, start: Path) -> None:
        """Remove this folder and those above it, as far as omx made them and they are empty."""
        for folder in (start, *start.parents):
            if str(folder) in self.made:
                self.remove_if_empty(folder)
                if not os.path.lexists(folder):
                    self.made.remove(str(folder))

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "made": sorted(self.made),
            "owned": {key: list(paths) for key, paths in self.owned.items() if paths},
            "values": {key: dict(values) for key, values in self.values.items() if values},
        }


class Rehearsal(Writer):
    """Changes nothing, so that the same code can say what it would do."""

    def write(self, path: Path, content: bytes, mode: int) -> None:
        pass

    def rename(self, path: Path, new_path: Path) -> None:
        pass

    def remove(self, path: Path) -> None:
        pass

    def remove_if_empty(self, folder: Path) -> None:
        pass

    def remove_scratch(self, folder: Path) -> None:
        pass

    def make_parents(self, path: Path) -> None:
        pass


AnyWriter = TypeVar("AnyWriter", bound=Writer)


@contextlib.contextmanager
def open_writer(state_folder: Path, kind: type[AnyWriter]) -> Iterator[AnyWriter]:
    file = files.real(state_folder) / "installed.json"
    writer = kind(documents.peek(file))
    before = writer.to_dict()
    try:
        yield writer
    finally:
        # Without the record, an uninstall only leaves something empty behind. That is no reason to fail.
        with contextlib.suppress(OSError):
            if writer.to_dict() != before:
                _save(writer, file)


def mode_for(content: bytes) -> int:
    return 0o755 if content.startswith(b"#!") else 0o644


def _save(writer: Writer, file: Path) -> None:
    """Write the record. Once it lists only its own folders, remove it with them."""
    record = writer.to_dict()
    if record["owned"] or record["values"] or writer.made - set(map(str, file.parents)):
        writer.make_parents(file)
        writer.write(file, documents.dump_json(writer.to_dict()), 0o600)
    else:
        writer.remove(file)


def _strings(value: object) -> list[str]:
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, str)]


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
