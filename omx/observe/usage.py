"""Adds up what an agent has done since its user last typed: its session, its rounds and its workers."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import NamedTuple

from omx.clients.protocol import Driver, Usage
from omx.observe.runners.runner import Runner
from omx.observe.sessions import ClientSession
from omx.system.processes import Process

_START_UP = 60  # a headless run has taken its first prompt by then, so a later one was typed
_TYPING_BLUR = 10  # Linux notes a terminal's last input only once in eight seconds
_CLOCK_BLUR = 2  # between the times of files, of processes and of transcripts' rows


class Work(NamedTuple):
    """Says since when an agent has been on its own, and what it has used. None stands for unknown."""

    since: float | None = None
    calls: int | None = None
    tokens: int | None = None


class Members(NamedTuple):
    """Lists the living sessions that make up one agent."""

    own: ClientSession | None = None
    runner: Runner | None = None
    rounds: Sequence[ClientSession] = ()  # the runner's
    workers: Sequence[ClientSession] = ()  # its teams'
    strangers: Sequence[str] = ()  # the ids of all other sessions, which are not the runner's rounds
    shares_folder: bool = False  # with another runner, so that a finished round could be either's


class Tally:
    """Counts one agent's work. It keeps what it has seen, so a round still counts once it has ended."""

    def __init__(self, drivers: Sequence[Driver], read: Callable[[ClientSession], Usage | None]) -> None:
        self._drivers, self._read = drivers, read
        self._strangers: set[str] = set()
        self._begin(None)

    def _begin(self, since: float | None) -> None:
        self._since = since
        self._seen: dict[str, dict[object, Usage]] = {}  # for each session, by process and prompt
        self._before: dict[object, Usage] = {}  # what such a part had used before the user typed
        self._on_disk: dict[str, Usage] = {}
        self._disk_read_at = 0.0

    def count(self, members: Members, now: float) -> Work:
        sessions = [*filter(None, [members.own]), *members.rounds, *members.workers]
        usages = {}
        for found in sessions:
            if usage := self._read(found):
                usages[found.id] = usage
        since = _last_typed(members, usages)
        if since is None:
            since = self._since
        elif since != self._since:
            self._begin(since)
        for found in sessions:
            if found.id in usages:
                self._note(found, usages[found.id])
        if members.runner and since and not members.shares_folder:
            self._strangers.update(members.strangers)
            self._read_finished_rounds(members.runner, since, now)
        return self._total()

    def _note(self, found: ClientSession, usage: Usage) -> None:
        part = found.id, found.session.process, usage.since
        if usage.since and self._since and usage.since < self._since - _CLOCK_BLUR:
            before = self._before.setdefault(part, usage)
            usage = Usage(usage.since, usage.calls - before.calls, usage.tokens - before.tokens)
        self._seen.setdefault(found.id, {})[part] = usage

    def _read_finished_rounds(self, runner: Runner, since: float, now: float) -> None:
        """Read the rounds that ended before the first count, or between two."""
        written_after = max(since, self._disk_read_at) - _CLOCK_BLUR
        for driver in self._drivers:
            with contextlib.suppress(Exception):  # The rounds that were seen alive still count.
                self._on_disk.update(driver.headless_usage(runner.folder, since, written_after))
        self._disk_read_at = now

    def _total(self) -> Work:
        sessions = self._seen.keys() | (self._on_disk.keys() - self._strangers)
        if not sessions:
            return Work(self._since)
        calls = tokens = 0
        for session in sessions:
            parts = self._seen.get(session, {}).values()
            on_disk = self._on_disk.get(session, Usage(None, 0, 0))
            calls += max(on_disk.calls, sum(part.calls for part in parts))
            tokens += max(on_disk.tokens, sum(part.tokens for part in parts))
        return Work(self._since, calls, tokens)


def _last_typed(members: Members, usages: dict[str, Usage]) -> float | None:
    """Return when the user last prompted this agent or started it."""
    typed_at = {session: usage.since for session, usage in usages.items() if usage.since}
    moments = []
    if own := members.own:
        process = own.session.process
        if own.id in typed_at:
            moments.append(typed_at[own.id])
        # To open an old conversation again is the user's doing too.
        if process and (moments or own.session.is_headless):
            moments.append(process.started)
    if members.runner:
        moments.append(_started(members.runner, members.rounds))
    for found in members.rounds:
        process = found.session.process
        if process and typed_at.get(found.id, 0) > process.started + _START_UP:
            moments.append(typed_at[found.id])
    if moments or members.own:
        return max(moments, default=None)
    return min(typed_at.values(), default=None)


def _started(runner: Runner, rounds: Sequence[ClientSession]) -> float:
    """Return when a runner began. A loop at a prompt began when its shell last read from the terminal."""
    if runner.kind != "prompt":
        return runner.process.started
    present_round = runner.started
    for found in rounds:
        if found.session.process:
            present_round = max(present_round, found.session.process.started)
    typed_at = _last_input(runner.process)
    if typed_at is None or present_round < typed_at + _TYPING_BLUR:
        return present_round  # Whatever ran before it may have been typed by itself.
    return typed_at


def _last_input(shell: Process) -> float | None:
    device = shell.terminal()
    with contextlib.suppress(OSError):
        if device:
            return max(shell.started, os.stat(device).st_atime)
    return None
