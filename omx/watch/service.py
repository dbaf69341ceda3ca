"""Runs the watch in the background, for as long as there is a limit or a hold. `omx.background` starts it."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path

import omx
from omx import background
from omx.errors import OmxError
from omx.options import make_runtime
from omx.results.status import EventKind, WatchEvent
from omx.runners.holds import read_holds, release_hold
from omx.runtime import Runtime
from omx.settings import Settings, settings_file
from omx.system import crash_log, documents, files, kernel_locks, locks
from omx.system.folders import config_folder
from omx.system.platforms import platform
from omx.system.processes import ProcessTable
from omx.text import timestamp
from omx.watch.events import Watch
from omx.watch.keeper import Keeper
from omx.watch.limits import Limits, stored_limits
from omx.watch.poller import Poller

NOTIFY_SECONDS = 30
_LARGEST_LOG = 1 << 20  # then it replaces the one before it
_NOTIFIED = ("stopped", "failed", "unprotected")
_NOT_LOGGED = ("seen", "changed", "gone")
_MOST_AT_ONCE = 16
_GLANCE_EVERY = 1
_SAVING_SECONDS = 1
_ROUNDS_TO_NOTICE_AN_UPGRADE = 10


def log_file(runtime: Runtime) -> Path:
    return runtime.state_folder / "watch.log"


class Outlet:
    """Takes the events to the log and to the user's command. Neither can delay a stop."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.command: str | None = None
        self._writing = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()

    def announce(self, kind: EventKind, message: str) -> None:
        self.take(WatchEvent(kind, timestamp(self.runtime.clock.now()), message))

    def take(self, event: WatchEvent) -> None:
        if event.event in _NOT_LOGGED:
            return
        line = json.dumps(event.to_dict()).encode() + b"\n"
        if self.command and event.event in _NOTIFIED:
            threading.Thread(target=self._notify, args=(self.command, line), daemon=True).start()
        path = log_file(self.runtime)
        with self._writing, contextlib.suppress(OSError):  # a full disk ends nothing
            files.make_folders(path.parent, 0o700)
            with open(files.open_private(path, os.O_WRONLY | os.O_APPEND), "wb") as log:
                log.write(line)
            if path.stat().st_size > _LARGEST_LOG:
                path.replace(path.with_suffix(".log.1"))

    def close(self) -> None:
        """Give the running commands a moment, and leave none behind."""
        self.runtime.clock.wait(2, lambda: not self._running)
        for process in list(self._running):
            platform.kill_spawned(process)

    def _notify(self, command: str, line: bytes) -> None:
        if len(self._running) >= _MOST_AT_ONCE:
            self.announce("warning", "A notification was dropped, since the earlier ones have not ended.")
            return
        nowhere = subprocess.DEVNULL
        try:
            process = platform.spawn(
                command, cwd=self.runtime.home, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere
            )
        except OSError as error:
            self.announce("warning", f"The notify command did not start: {error}.")
            return
        self._running.add(process)
        try:
            process.communicate(line, NOTIFY_SECONDS)
        except subprocess.TimeoutExpired:
            platform.kill_spawned(process)
        self._running.discard(process)
        if code := process.wait():
            self.announce(
                "warning", f"The notify command failed with {code}, or took over {NOTIFY_SECONDS} s."
            )


class Service:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.outlet = runtime, Outlet(runtime)
        self.limits, self.has_lock = Limits(), False
        self._poller = Poller(runtime, None)
        self._watch = Watch(runtime, self.limits, self._poller, None, in_background=True)
        self._settings_stamp: object = ()
        self._program_stamp = _stamp_of_program()
        self._next_poll = 0.0

    @property
    def is_outdated(self) -> bool:
        """Say whether omx or the user's adapters have changed, and omx can be started again."""
        return _stamp_of_program() != self._program_stamp and os.path.exists(__file__)

    def is_wanted(self) -> bool:
        self._follow_settings()
        return self.limits.are_set or any(read_holds(self.runtime))

    def step(self) -> None:
        now = self.runtime.clock.elapsed()
        if self.limits.are_set and (self._poller.has_new_client() or now >= self._next_poll):
            for event in self._watch.poll():
                self.outlet.take(event)
            self._next_poll = now + self._watch.quiet_seconds

    def run(self, is_stopping: threading.Event) -> None:
        """Work until nothing is left to do, or the event is set."""
        is_done, home = threading.Event(), str(self.runtime.home)
        keeper = threading.Thread(target=Keeper(self.runtime, self.outlet.announce).run, args=(is_done,))
        keeper.start()
        try:
            for round_number in itertools.count():
                if is_stopping.is_set() or not (self.is_wanted() and kernel_locks.is_watch_running(home)):
                    break
                if round_number % _ROUNDS_TO_NOTICE_AN_UPGRADE == 0 and self.is_outdated:
                    break
                self.step()
                is_stopping.wait(self._pause())
            for event in self._watch.finish():
                self.outlet.take(event)
        finally:
            is_done.set()
            keeper.join()

    def _pause(self) -> float:
        until_poll = self._next_poll - self.runtime.clock.elapsed()
        return min(_GLANCE_EVERY, max(0.1, until_poll)) if self.limits.are_set else _GLANCE_EVERY

    def _follow_settings(self) -> None:
        stamp = _stamp_of(settings_file())
        if stamp == self._settings_stamp:
            return
        settings = make_runtime(None).settings
        limits, faults = stored_limits(settings)
        if self.limits.are_set and not limits.are_set:  # An editor may be in the middle of saving.
            self.runtime.clock.sleep(_SAVING_SECONDS)
            if _stamp_of(settings_file()) != stamp:
                return
        self._settings_stamp, self._next_poll = stamp, 0
        lock = background.lock_file(self.runtime)
        table = _with_earlier_limits(settings, limits, documents.peek(lock).get("limits"))
        limits, _ = stored_limits(settings.replace(limits=table))
        if self.limits.are_set and limits[:5] != self.limits[:5]:  # The programs are counted afresh.
            for hold in list(read_holds(self.runtime)):
                if hold.reason:
                    release_hold(self.runtime, hold.name)
        self.limits, self.outlet.command = limits, limits.notify
        self._watch.set_limits(limits)
        if self.has_lock:
            _sign(lock, table)
        if faults:
            self.outlet.announce(
                "unprotected", f"{' '.join(faults)} The watch keeps the limits that it cannot read now."
            )


def main() -> None:
    is_stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda number, frame: is_stopping.set())
    runtime = make_runtime(None)
    lock, service = background.lock_file(runtime), Service(runtime)
    files.make_folders(lock.parent, 0o700)
    try:
        with locks.kernel_lock(lock, runtime.clock, patience=0.2):
            service.has_lock = True
            _serve(service, is_stopping)
            if not (is_stopping.is_set() or service.is_wanted()):
                files.discard(lock)
    except OmxError:
        return  # Another watch has the lock.
    service.has_lock = False
    # A command that has seen the lock held has left its hold or its limit to this watch.
    if not is_stopping.is_set() and service.is_wanted() and not background.is_running(runtime):
        platform.detach([sys.executable, *sys.orig_argv[1:]])


def _serve(service: Service, is_stopping: threading.Event) -> None:
    outlet = service.outlet
    outlet.announce("started", "The background watch has started.")
    try:
        service.run(is_stopping)
    except Exception as error:
        crash_log.record(service.runtime.state_folder, "the background watch", error)
        outlet.announce(
            "failed", f"The background watch starts again after a failure ({crash_log.describe(error)})."
        )
        is_stopping.wait(10)
    outlet.announce("ended", "The background watch has ended.")
    outlet.close()


def _with_earlier_limits(settings: Settings, valid: Limits, earlier: object) -> dict[str, object]:
    """Return the table of limits, with the earlier value for each that cannot be read now."""
    table, earlier = settings.limits or {}, earlier if isinstance(earlier, dict) else {}
    if settings.warnings and not table:
        try:
            documents.read_toml(settings_file())
        except OmxError:
            return earlier
    wrong = [name for name, value in table.items() if value != "none" and not getattr(valid, name, None)]
    return table | {name: earlier[name] for name in wrong if name in earlier}


def _sign(lock: Path, limits: Mapping[str, object]) -> None:
    """Note who holds the lock, and what the next watch needs if this one dies."""
    own = ProcessTable().newborn(os.getpid())
    record = {"format": 1, "pid": os.getpid(), "mark": own and own.mark, "variables": dict(os.environ)}
    with contextlib.suppress(OSError):
        lock.write_text(
            json.dumps(record | {"limits": limits, "settings": settings_file()}, default=str), "utf-8"
        )


def _stamp_of_program() -> object:
    adapters = config_folder() / "adapters"
    return tuple(map(_stamp_of, (Path(omx.__file__), adapters, adapters / "clients")))


def _stamp_of(path: Path) -> object:
    with contextlib.suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


if __name__ == "__main__":
    main()
