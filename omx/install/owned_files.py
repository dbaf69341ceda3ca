"""Keeps the files that are omx's alone, such as a generated plugin, as the current release needs them."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from omx.install.skill_manifest import digest, digest_at
from omx.install.writer import Writer, mode_for
from omx.system import files


def write_owned(writer: Writer, owner: str, contents: Mapping[Path, bytes]) -> bool:
    """Write the files that differ, and say whether any did."""
    is_changed = False
    recorded = writer.owned.setdefault(owner, [])
    for path, content in contents.items():
        file = _resolved(path)
        if str(file) not in recorded:
            recorded.append(str(file))
        if digest_at(file) != digest(content):
            writer.write(file, content, mode_for(content))
            is_changed = True
    return is_changed


def remove_owned(writer: Writer, owner: str, keep: Iterable[Path] = ()) -> bool:
    """Remove the owner's files but for those to keep, and say whether there were any."""
    is_changed = False
    kept = {str(_resolved(path)) for path in keep}
    recorded = writer.owned.get(owner, [])
    for name in sorted(set(recorded) - kept):
        is_changed |= digest_at(Path(name)) is not None
        writer.remove(Path(name))
        recorded.remove(name)
    return is_changed


def adopt(writer: Writer, owner: str, contents: Mapping[Path, bytes]) -> None:
    """Record the files that are exactly as omx would write them, in case the record was lost."""
    recorded = writer.owned.setdefault(owner, [])
    for path, content in contents.items():
        file = _resolved(path)
        if str(file) not in recorded and digest_at(file) == digest(content):
            recorded.append(str(file))


def disown_edited(writer: Writer, owner: str, content: bytes) -> None:
    """Forget the owner's files that no longer have this content, so that the user's edits stay."""
    for name in list(writer.owned.get(owner, [])):
        if digest_at(Path(name)) not in (None, digest(content)):
            writer.owned[owner].remove(name)


def _resolved(path: Path) -> Path:
    return files.real(path.parent) / path.name
