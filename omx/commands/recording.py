"""Opens a project's journal, and records a command's changes in one of its operations."""

import contextlib
from collections.abc import Iterator

from omx.apply.store import Store
from omx.journal.folder import Journal
from omx.journal.operation import Operation
from omx.observe.roots import ProjectRoots
from omx.runtime import Runtime


def open_journal(runtime: Runtime, project: ProjectRoots) -> Journal:
    return Journal(runtime, project.hosts, runtime.state_folder / "journal")


@contextlib.contextmanager
def recording(runtime: Runtime, journal: Journal, operation: Operation | None) -> Iterator[Store]:
    """Yield a store that writes to the operation. That is left unfinished unless its status is set."""
    store = Store(runtime, operation)
    try:
        yield store
    finally:
        store.close()
        if operation:
            if operation.header.status == "running":
                operation.header.status = "unfinished"
            journal.close(operation)
