"""Lets the disk free the blocks of deleted files in the background, which matters for a large reset.

Deleting a file can wait for the disk, as on a file system that is mounted with `discard`. But the blocks
of a file that is still open are freed only when it is closed. So the name goes at once, and threads do the
waiting side by side.
"""

import contextlib
import os
import sys
from collections import deque
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

_WORTH_THREADS = 100  # deletions
_BATCH = 16  # open files for each job
_THREADS = 4


class BackgroundFreeing:
    def __init__(self) -> None:
        self._deletions = 0
        self._open: list[int] = []
        self._jobs: deque[Future[None]] = deque()
        self._pool: ThreadPoolExecutor | None = None

    def expect_deletion(self, path: Path) -> None:
        """Call this just before the path is deleted."""
        self._deletions += 1
        if sys.platform != "linux" or self._deletions < _WORTH_THREADS:
            return
        if len(self._open) == _BATCH:
            self._hand_over()
        with contextlib.suppress(OSError):
            self._open.append(os.open(path, os.O_PATH | os.O_NOFOLLOW))

    def finish(self) -> None:
        _close_all(self._open)
        self._open = []
        if self._pool:
            self._pool.shutdown()
            self._pool = None

    def _hand_over(self) -> None:
        from concurrent.futures import ThreadPoolExecutor

        self._pool = self._pool or ThreadPoolExecutor(_THREADS)
        if len(self._jobs) > 2 * _THREADS:  # This bounds the number of open files.
            self._jobs.popleft().result()
        self._jobs.append(self._pool.submit(_close_all, self._open))
        self._open = []


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
