"""Keeps other omx processes out of some roots, so that two cancels at once act as one."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from typing import Self

from omx.observe.roots import Root
from omx.runtime import Runtime
from omx.system import flock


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
