"""Records a command's changes in its project's journal, and keeps other omx processes out meanwhile."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Self

from omx.errors import OmxError
from omx.journal.folder import Journal
from omx.journal.operation import Operation
from omx.journal.store import Store
from omx.project.root_rules import Root
from omx.runtime import Runtime
from omx.system import flock


@contextlib.contextmanager
def recording(journal: Journal, operation: Operation | None) -> Iterator[Store]:
    """Yield a store that writes to the operation. That is left unfinished unless its status is set."""
    store = Store(journal.runtime, operation)
    try:
        yield store
    finally:
        store.close()
        if operation:
            if operation.header.status == "running":
                operation.header.status = "unfinished"
            journal.close(operation)


class RootLock:
    """Locks each state folder itself. That leaves no file behind, and ends when its holder dies."""

    def __init__(self, runtime: Runtime, roots: Iterable[Root]) -> None:
        self.runtime = runtime
        self.folders = sorted({root.state for root in roots if os.access(root.state, os.R_OK)})
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        patience = self.runtime.settings.lock_wait + 5  # the other may itself be waiting for a host's lock
        with contextlib.ExitStack() as stack:
            for folder in filter(os.path.isdir, self.folders):
                stack.enter_context(flock.hold(folder, self.runtime.clock, patience))
            self._held = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._held.close()

    @contextlib.contextmanager
    def given_up(self) -> Iterator[None]:
        """Let other omx processes in during a long wait, and take the lock again after it."""
        self._held.close()
        yield
        self.__enter__()


def clear_dead_locks(runtime: Runtime, journal: Journal) -> None:
    """Clear away the locks and temporary files that killed operations left."""
    store = Store(runtime, None)
    for operation in itertools.islice(journal.operations(), 20):
        if operation.header.status != "running" or operation.is_under_way:
            continue
        history = journal.history_of(operation)
        for path, origin in history.touched.items() if history else ():
            if os.path.isdir(path.parent):
                with contextlib.suppress(OmxError, OSError), store.locked(path, origin):
                    pass  # Taking the locks reclaims them, and sweeps the folder.
    store.close()
