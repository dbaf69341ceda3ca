"""Counts the model calls and tokens of a session and its subagents."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from omx.clients.codex.rollouts import TYPED, Header, read_header, typed_text
from omx.clients.codex.threads import Thread
from omx.clients.protocol import Usage
from omx.clients.transcripts import Reader, Row, Summaries, Summary, add_usage, time_of, total_usage
from omx.errors import Unreadable
from omx.system import files

_DAY = 24 * 3600
_CALL = b'"token_usage_record"'


class UsageCounter:
    """Keeps what it has read, so that no byte of a rollout is read twice."""

    def __init__(self) -> None:
        self._summaries = Summaries()
        self._headers: dict[Path, Header] = {}

    def count(self, home: Path, threads: Sequence[Thread]) -> Usage | None:
        """Count the work since the user last typed."""
        own = threads[0]
        if own.rollout is None:
            return None
        try:
            summary = self._summaries.summarize(own.rollout, Reader("codex", (*TYPED, _CALL), _fold_own))
        except (OSError, Unreadable):
            return None
        since = summary.get("since")
        paths = self._subagent_rollouts(home, threads, since or 0)
        parts = self._summaries.of_readable(paths, _own_calls_since(own.id, since or 0))
        return total_usage([summary, *parts], since)

    def count_headless(
        self, home: Path, folder: Path, since: float, written_after: float
    ) -> dict[str, Usage]:
        """Count the work of each `codex exec` in this folder, with that of its subagents."""
        headers = self._written_since(home, since)
        parts: dict[str, list[Summary]] = {}
        for path, header in headers.items():
            if header.is_headless and header.folder == folder and files.modified(path) >= written_after:
                parts[header.session_id] = []
        for path, header in headers.items():
            if header.session_id in parts:
                parent_id = None if header.thread_id == header.session_id else header.session_id
                reader = _own_calls_since(parent_id, since)
                parts[header.session_id] += self._summaries.of_readable([path], reader)
        return {session_id: total_usage(parts[session_id], since) for session_id in parts}

    def _subagent_rollouts(self, home: Path, threads: Sequence[Thread], since: float) -> set[Path]:
        """Find those of the living subagents, and of the ones that were started and closed since then."""
        found = {thread.rollout for thread in threads[1:] if thread.rollout}
        for path, header in self._written_since(home, since).items():
            if header.session_id == threads[0].session_id:
                found.add(path)
        return found - {threads[0].rollout}

    def _written_since(self, home: Path, since: float) -> dict[Path, Header]:
        """Find the rollouts that were begun on that day or later, and written to after that moment."""
        found = {}
        for day in _days_since(home / "sessions", since):
            for name in files.names(day):
                path = day / name
                if (
                    name.endswith(".jsonl")
                    and files.modified(path) >= since
                    and (header := self._header(path))
                ):
                    found[path] = header
        return found

    def _header(self, path: Path) -> Header | None:
        with contextlib.suppress(OSError, Unreadable):
            if path not in self._headers and (header := read_header(path)):
                self._headers[path] = header
        return self._headers.get(path)


def _days_since(sessions: Path, since: float) -> list[Path]:
    """List the folders `YEAR/MONTH/DAY` from that day on. It starts a day early, to suit any time zone."""
    first_year, first_month, first_day = time.strftime("%Y %m %d", time.gmtime(max(0, since - _DAY))).split()
    days = []
    for year in files.names(sessions):
        for month in files.names(sessions / year):
            if (year, month) < (first_year, first_month):
                continue
            for day in files.names(sessions / year / month):
                if (year, month, day) >= (first_year, first_month, first_day):
                    days.append(sessions / year / month / day)
    return days


def _fold_own(summary: Summary, row: Row) -> None:
    if typed_text(row) is not None:
        summary.update(since=time_of(row), calls=0, tokens=0)
    else:
        _add_call(summary, row)


def _own_calls_since(parent_id: str | None, since: float) -> Reader:
    def fold(summary: Summary, row: Row) -> None:
        match row:
            # A subagent that was given its parent's history repeats the parent's rows.
            case {"payload": {"thread_id": thread_id}} if thread_id != parent_id and time_of(row) >= since:
                _add_call(summary, row)

    return Reader(f"codex-since-{round(since * 1000)}", (_CALL,), fold)


def _add_call(summary: Summary, row: Row) -> None:
    match row:
        case {"type": "token_usage_record", "payload": {"usage": {"total_tokens": int(tokens)}}}:
            add_usage(summary, calls=1, tokens=tokens)
