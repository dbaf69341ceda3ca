"""Running omx with a fault injected at its n-th call that changes the disk."""

import builtins
import errno
import io
import os
import traceback

from omx.errors import OmxError

CALLS = ("link", "mkdir", "rename", "replace", "rmdir", "unlink", "fsync", "chmod", "symlink")
KILLED, CRASHED, NEVER_REACHED = 90, 91, 92


class HalfWriter(io.FileIO):
    """A file whose writes count as steps, and are cut short when the fault strikes."""

    def __init__(self, step, *arguments, **options):
        super().__init__(*arguments, **options)
        self.step = step

    def write(self, data):
        half = super().write(data[: len(data) // 2])
        self.step(self.name)
        return half + super().write(data[half:])


def run_with_fault(action, fault, nth):
    """Run `action` in a child. Returns its exit code, KILLED, or NEVER_REACHED if it took fewer steps.

    `fault` is "kill", "denied" for one refused call, or "full" for a disk that stays full.
    """
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code != CRASHED
        return code
    steps = 0

    def step(path, frees_space=False):
        nonlocal steps
        steps += 1
        name = None if isinstance(path, int) else os.fspath(path)
        if fault == "kill" and steps == nth:
            os._exit(KILLED)
        if fault == "denied" and steps == nth:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
        if fault == "full" and steps >= nth and not frees_space:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), name)

    def wrap(name, real):
        def call(path, *arguments, **options):
            step(path, frees_space=name in ("unlink", "rmdir"))
            return real(path, *arguments, **options)

        return call

    def open_file(path, mode="r", *arguments, real=builtins.open, **options):
        return (
            HalfWriter(step, path, mode, **options)
            if mode in ("xb", "ab")
            else real(path, mode, *arguments, **options)
        )

    try:
        for name in CALLS:
            setattr(os, name, wrap(name, getattr(os, name)))
        builtins.open = open_file
        try:
            code = action().exit_code
        except (OmxError, OSError):  # what the command line turns into a message
            code = 1
        os._exit(code if steps >= nth else NEVER_REACHED)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(CRASHED)
