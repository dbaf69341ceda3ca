"""What the installers had to create on the way, so that the last one to leave takes it away again."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from omx.system import documents, files


class Traces:
    """`made` names folders, files and places inside files. What is not in it is never tidied away."""

    def __init__(self, made: set[str]) -> None:
        self.made = made

    def make_room(self, path: Path) -> None:
        """Create the folders that `path` needs."""
        for folder in files.missing_parents(path):
            folder.mkdir(exist_ok=True)
            self.made.add(str(folder))

    def tidy(self, folder: Path) -> None:
        """Remove this folder and those above it, as far as omx made them and they are empty."""
        for each in (folder, *folder.parents):
            if str(each) in self.made:
                with contextlib.suppress(OSError):
                    each.rmdir()
                if not os.path.lexists(each):
                    self.made.remove(str(each))


@contextlib.contextmanager
def traces_in(folder: Path) -> Iterator[Traces]:
    """The traces, kept in a file that removes itself, and its folders, once there are no others."""
    file = files.real(folder) / "installed.json"
    stored = documents.peek(file).get("made")
    before = {each for each in stored if isinstance(each, str)} if isinstance(stored, list) else set()
    traces = Traces(set(before))
    try:
        yield traces
    finally:
        # Without the file, an uninstall only leaves something empty behind. That is no reason to fail.
        with contextlib.suppress(OSError):
            if traces.made != before:
                _save(traces, file)


def _save(traces: Traces, file: Path) -> None:
    if traces.made - set(map(str, file.parents)):
        traces.make_room(file)
        files.replace(file, documents.dump_json({"format": 1, "made": sorted(traces.made)}))
    else:
        file.unlink(missing_ok=True)
        traces.tidy(file.parent)
