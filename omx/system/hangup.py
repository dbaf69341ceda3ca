"""Lets omx finish its work when its terminal closes."""

import contextlib
import signal
import sys
from collections.abc import Iterator


def block() -> None:
    """Hold back SIGHUP for good, in this thread and in the programs that it starts, such as tmux."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Hold back SIGHUP until the block ends. The calling program then gets it as usual."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
