"""Reads rollouts, the transcripts that Codex keeps of each thread."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from omx.clients import transcripts
from omx.clients.codex.threads import Thread
from omx.clients.protocol import Usage
from omx.clients.transcripts import Reader, Row, Summary
from omx.errors import Unreadable
from omx.system import files

_TAIL = 1024 * 1024
_DAY = 24 * 3600
_TURN_EVENTS = (b'"task_started"', b'"task_complete"', b'"turn_aborted"')
_TYPED = (b'"UserMessage"', b'"user_message"', b'"user.goal"')
_CALL = b'"token_usage_record"'


def read_thread(path: Path) -> Thread:
    """Describe the thread that writes this rollout. Raises OSError or Unreadable."""
    match _first_row(path):
        case {"type": "session_meta", "payload": {"id": str(thread_id), "cwd": str(cwd)} as meta}:
            folder = files.absolute(cwd)
        case _:
            folder = None
    if folder is None:
        raise Unreadable("it does not begin as Codex's transcripts do")
    session_id = str(meta.get("session_id") or thread_id)
    name = meta.get("agent_nickname")
    is_busy = latest_turn(path) is not None
    return Thread(
        thread_id, session_id, folder, is_busy, path, name and str(name), None, files.modified(path)
    )


def latest_turn(path: Path) -> str | None:
    """Return the id of the turn that is running, or None if the last one has ended."""
    for row in _tail(path, _TURN_EVENTS):
        match row:
            case {"type": "event_msg", "payload": {"type": "task_started"} as event}:
                return str(event.get("turn_id"))
            case {"type": "event_msg", "payload": {"type": "task_complete" | "turn_aborted"}}:
                return None
    if path.stat().st_size > _TAIL:
        return "unknown"  # only a running turn writes that much without an end
    return None


def last_prompt(path: Path | None) -> str | None:
    """Return what the user typed last, if that is near the end."""
    for row in _tail(path, _TYPED):
        if text := _typed_text(row):
            return text
    return None


def is_awaited(path: Path | None, call_id: str) -> bool:
    """Say whether the model has called this tool and has not been given its output."""
    for row in _tail(path, [json.dumps(call_id).encode()]):
        match row:
            case {"type": "response_item", "payload": {"type": str(kind)}}:
                return not kind.endswith("_output")
    return False


class _Origin(NamedTuple):
    """Holds what the first row of a rollout says, which never changes."""

    thread_id: str
    session_id: str
    folder: Path | None
    is_headless: bool


class Counter:
    """Counts a session's model calls and tokens, and reads no byte of a rollout twice."""

    def __init__(self) -> None:
        self._summaries = transcripts.Summaries()
        self._origins: dict[Path, _Origin] = {}

    def usage(self, home: Path, threads: Sequence[Thread]) -> Usage | None:
        own = threads[0]
        if own.rollout is None:
            return None
        try:
            summary = self._summaries.summarize(own.rollout, Reader("codex", (*_TYPED, _CALL), _fold_own))
        except (OSError, Unreadable):
            return None
        since = summary.get("since")
        calls, tokens = summary.get("calls", 0), summary.get("tokens", 0)
        for path in self._subagent_rollouts(home, threads, since or 0):
            try:
                part = self._summaries.summarize(path, _own_calls_since(own.id, since or 0))
            except (OSError, Unreadable):
                continue
            calls += part.get("calls", 0)
            tokens += part.get("tokens", 0)
        return Usage(since, calls, tokens)

    def headless_usage(
        self, home: Path, folder: Path, since: float, written_after: float
    ) -> dict[str, Usage]:
        """Count the work of each `codex exec` in this folder, with that of its subagents."""
        rollouts = _written_since(home, since)
        changed = {self._origin_of(path) for path in rollouts if files.modified(path) >= written_after}
        found = {}
        for origin in changed:
            if origin and origin.is_headless and origin.folder == folder:
                found[origin.session_id] = Usage(since, 0, 0)
        for path in rollouts:
            origin = self._origin_of(path)
            if origin is None or origin.session_id not in found:
                continue
            parent_id = None if origin.thread_id == origin.session_id else origin.session_id
            with contextlib.suppress(OSError, Unreadable):
                part = self._summaries.summarize(path, _own_calls_since(parent_id, since))
                _, calls, tokens = found[origin.session_id]
                found[origin.session_id] = Usage(
                    since, calls + part.get("calls", 0), tokens + part.get("tokens", 0)
                )
        return found

    def _subagent_rollouts(self, home: Path, threads: Sequence[Thread], since: float) -> set[Path]:
        """Find those of the living subagents, and of the ones that were started and closed since then."""
        found = {thread.rollout for thread in threads[1:] if thread.rollout}
        for path in _written_since(home, since):
            origin = self._origin_of(path)
            if origin and origin.session_id == threads[0].session_id:
                found.add(path)
        return found - {threads[0].rollout}

    def _origin_of(self, path: Path) -> _Origin | None:
        if path not in self._origins:
            with contextlib.suppress(OSError, Unreadable):
                match _first_row(path):
                    case {"type": "session_meta", "payload": {"id": str(thread_id)} as meta}:
                        session_id = str(meta.get("session_id") or thread_id)
                        folder, is_headless = files.absolute(meta.get("cwd")), meta.get("source") == "exec"
                        self._origins[path] = _Origin(thread_id, session_id, folder, is_headless)
        return self._origins.get(path)


def _written_since(home: Path, since: float) -> list[Path]:
    """List the rollouts that were begun on that day or later, and written to after that moment."""
    first_day = time.strftime("%Y %m %d", time.gmtime(max(0, since - _DAY))).split()
    folders: list[list[str]] = [[]]
    for depth in range(1, len(first_day) + 1):
        deeper = []
        for parts in folders:
            deeper += [[*parts, name] for name in files.names(home.joinpath("sessions", *parts))]
        folders = [parts for parts in deeper if parts >= first_day[:depth]]
    found = []
    for parts in folders:
        day = home.joinpath("sessions", *parts)
        for name in files.names(day):
            if name.endswith(".jsonl") and files.modified(day / name) >= since:
                found.append(day / name)
    return found


def _fold_own(summary: Summary, row: Row) -> None:
    if _typed_text(row) is not None:
        summary.update(since=_time_of(row), calls=0, tokens=0)
    else:
        _add_call(summary, row)


def _own_calls_since(parent_id: str | None, since: float) -> Reader:
    def fold(summary: Summary, row: Row) -> None:
        match row:
            # A subagent that was given its parent's history repeats the parent's rows.
            case {"payload": {"thread_id": thread_id}} if thread_id != parent_id and _time_of(row) >= since:
                _add_call(summary, row)

    return Reader(f"codex-since-{round(since * 1000)}", (_CALL,), fold)


def _add_call(summary: Summary, row: Row) -> None:
    match row:
        case {"type": "token_usage_record", "payload": {"usage": {"total_tokens": int(tokens)}}}:
            summary["calls"] = summary.get("calls", 0) + 1
            summary["tokens"] = summary.get("tokens", 0) + tokens


def _typed_text(row: Row) -> str | None:
    """Return the text of a row that the user typed. Starting a goal counts, and its rounds do not."""
    match row.get("payload"):
        case {"type": "item_completed", "item": {"type": "UserMessage", "content": list(parts)}}:
            return " ".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))
        case {"type": "user_message", "message": str(text)}:
            return text
        case {"role": "user", "content": [{"text": str(text)}]} if 'set goal status: "active"' in text:
            return text.partition('set the goal: "')[2].rpartition('"\nUser set')[0]
    return None


def _time_of(row: Row) -> float:
    try:
        return datetime.fromisoformat(str(row.get("timestamp"))).timestamp()
    except ValueError:
        return 0


def _first_row(path: Path) -> object:
    with files.open_regular(path) as file:
        try:
            return json.loads(file.readline(_TAIL))
        except (ValueError, RecursionError):
            return None


def _tail(path: Path | None, needles: Sequence[bytes]) -> Iterator[Row]:
    """Yield the rows near the end that contain a needle, the newest first, as far as they can be read."""
    if path is None:
        return
    try:
        yield from transcripts.rows_backwards(path, needles, _TAIL)
    except (OSError, Unreadable):
        return
