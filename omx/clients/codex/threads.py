"""Reads Codex's rollouts, and counts their calls. A session is a thread with those of its subagents."""

import contextlib
import functools
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from omx.clients import spending, transcripts
from omx.clients.driver import Driver, Session
from omx.clients.protocol import Dialog, Loop, PastRun, Rounds
from omx.clients.spending import (
    Summary,
    Tokens,
    Usage,
)
from omx.clients.transcripts import Reader, Row, Span, Summaries, rows_backwards, text_of, time_of
from omx.errors import Unreadable
from omx.system import files
from omx.system.processes import Process

_TAIL = 1024 * 1024
_TURN_EVENTS = (b'"task_started"', b'"task_complete"', b'"turn_aborted"')
QUESTION_TOOL = "request_user_input"
TYPED = (b'"UserMessage"', b'"user_message"', b'"user.goal"')
_DAY = 24 * 3600
_DAYS_RESUMED = 30  # a conversation stays in the folder of its first day
_CALLS = (b'"token_usage_record"', b'"token_count"', b'"session_meta"', b'"task_started"', b'"turn_context"')
_TOOL_CALLS = (b'"type":"function_call"', b'"type":"custom_tool_call"')
_ANSWER = rb'"output":"{\"answers\":{\"'


class Thread(NamedTuple):
    id: str
    session_id: str
    folder: Path
    is_busy: bool
    rollout: Path | None  # the transcript, which an ephemeral thread does not have
    name: str | None = None
    first_prompt: str | None = None
    active_at: float = 0
    waiting_for: Dialog | None = None


class Details(NamedTuple):
    """Holds what the driver needs to know again about a session that it has listed."""

    home: Path
    threads: Sequence[Thread]  # the session's own comes first
    holder: Process | None  # the process that runs its turns, which may run other sessions' too
    is_in_daemon: bool


def details_of(session: Session) -> Details:
    details: Details = session.details
    return details


def by_session(threads: Sequence[Thread]) -> dict[str, list[Thread]]:
    """Group threads by their session, with the session's own thread first."""
    sessions: dict[str, list[Thread]] = {}
    for thread in sorted(threads, key=lambda thread: thread.id != thread.session_id):
        sessions.setdefault(thread.session_id, []).append(thread)
    return sessions


def session_of(driver: Driver, details: Details) -> Session:
    """Describe a session by what its threads say."""
    threads, own = details.threads, details.threads[0]
    return Session(
        driver=driver,
        id=own.session_id,
        folder=own.folder,
        state="busy" if any(thread.is_busy for thread in threads) else "idle",
        task=last_prompt(own.rollout) or own.first_prompt,
        active_at=max(thread.active_at for thread in threads),
        details=details,
        waiting_for=next((thread.waiting_for for thread in threads if thread.waiting_for), None),
    )


def goal_loop(objective: str) -> Loop:
    return Loop("goal", "goal", objective, start_with="/goal resume", end_with="type /goal pause")


def agent_loops(threads: Sequence[Thread]) -> list[Loop]:
    """Describe the subagents that are at work."""
    busy = [thread for thread in threads if thread.is_busy and thread.id != thread.session_id]
    step = "open it with /subagents and press Esc"
    return [Loop("agent", thread.name or thread.id, end_with=step) for thread in busy]


class Header(NamedTuple):
    """Holds what the first row of a rollout says, which never changes."""

    thread_id: str
    session_id: str
    folder: Path | None
    nickname: str | None
    is_headless: bool


def read_header(path: Path) -> Header | None:
    """Return None if the file does not begin as a rollout does. Raises OSError or Unreadable."""
    match transcripts.first_row(path):
        case {"type": "session_meta", "payload": {"id": str(thread_id)} as meta}:
            return Header(
                thread_id=thread_id,
                session_id=str(meta.get("session_id") or thread_id),
                folder=files.absolute(meta.get("cwd")),
                nickname=str(meta.get("agent_nickname") or "") or None,
                is_headless=meta.get("source") == "exec",
            )
    return None


def read_thread(path: Path) -> Thread:
    """Describe the thread that writes this rollout. Raises OSError or Unreadable."""
    header = read_header(path)
    if header is None or header.folder is None:
        raise Unreadable("it does not begin as Codex's transcripts do")
    is_busy = latest_turn(path) is not None
    return Thread(
        id=header.thread_id,
        session_id=header.session_id,
        folder=header.folder,
        is_busy=is_busy,
        rollout=path,
        name=header.nickname,
        active_at=files.modified(path),
        waiting_for="question" if is_busy and _is_asking(path) else None,
    )


def _is_asking(path: Path) -> bool:
    """Say whether the turn's last step is a question. A rollout does not show a request for permission."""
    match next(_tail(path, (b'"type":"response_item"', *_TURN_EVENTS)), None):
        case {"payload": {"type": "function_call", "name": name}}:
            return bool(name == QUESTION_TOOL)
    return False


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
    return next(filter(None, map(typed_text, _tail(path, TYPED))), None)


def is_awaited(path: Path | None, call_id: str) -> bool:
    """Say whether the model has called this tool and has not been given its output."""
    for row in _tail(path, [json.dumps(call_id).encode()]):
        match row:
            case {"type": "response_item", "payload": {"type": str(kind)}}:
                return not kind.endswith("_output")
    return False


def typed_text(row: Row) -> str | None:
    """Return the text of a row that the user typed. Starting a goal counts, and its rounds do not."""
    match row.get("payload"):
        case {"type": "item_completed", "item": {"type": "UserMessage", "content": list(parts)}}:
            return text_of(parts)
        case {"type": "user_message", "message": str(text)}:
            return text
        case {"role": "user", "content": [{"text": str(text)}]} if 'set goal status: "active"' in text:
            return text.partition('set the goal: "')[2].rpartition('"\nUser set')[0]
    return None


def _tail(path: Path | None, needles: Sequence[bytes]) -> Iterator[Row]:
    """Yield the rows near the end that contain a needle, the newest first, as far as they can be read."""
    with contextlib.suppress(OSError, Unreadable):
        yield from transcripts.rows_backwards(path, needles, _TAIL) if path else ()


class UsageCounter:
    """Keeps what it has read, so that no byte of a rollout is read twice."""

    def __init__(self) -> None:
        self._summaries = Summaries()
        self._headers: dict[Path, Header] = {}

    def count(self, home: Path, threads: Sequence[Thread], now: float) -> Usage | None:
        """Count the work since the user last typed or answered a question."""
        own = threads[0]
        if own.rollout is None:
            return None
        needles = (*TYPED, *_CALLS, *_TOOL_CALLS, _ANSWER)
        reader = Reader("codex-2", needles, _fold_own, prompts=TYPED, prompt_key="since")
        try:
            summary = self._summaries.glance(own.rollout, reader)
        except (OSError, Unreadable):
            return None
        since = summary.get("since")
        if summary.get("has_called") and not summary.keys() & {"has_records", "total"}:
            return Usage(since, None, 0)
        span = Span(since or 0, now)
        paths = self._subagent_rollouts(home, threads, span)
        parts = self._summaries.of_readable(paths, _own_calls_in(own.id, span))
        return spending.total_usage([summary, *parts], since)

    def past_runs(self, home: Path, span: Span, rounds: Rounds | None) -> Iterator[PastRun]:
        """Count the work of each session, with that of its subagents."""
        headers = self._written_in(home, span, _DAYS_RESUMED)
        for main, own in headers.items():
            is_recent = rounds and files.modified(main) >= rounds.written_after
            is_round = rounds and is_recent and own.is_headless and own.folder == rounds.folder
            if own.thread_id != own.session_id or (rounds and not is_round):
                continue
            paths = [
                path for path, each in headers.items() if each.session_id == own.session_id and path != main
            ]
            parts = self._summaries.of_readable([main], _own_calls_in(None, span))
            parts += self._summaries.of_readable(paths, _own_calls_in(own.session_id, span))
            usage, task = spending.usage_from_first_call(parts), functools.partial(_last_typed, main)
            yield PastRun(own.session_id, own.folder, usage, files.modified(main), task)

    def _subagent_rollouts(self, home: Path, threads: Sequence[Thread], span: Span) -> set[Path]:
        """Find those of the living subagents, and of the ones that were started and closed since then."""
        own, written = threads[0], self._written_in(home, span)
        closed = {path for path, header in written.items() if header.session_id == own.session_id}
        return closed.union(filter(None, (thread.rollout for thread in threads))) - {own.rollout}

    def _written_in(self, home: Path, span: Span, days_before: int = 0) -> dict[Path, Header]:
        """Find the rollouts that were written to within a span, and begun at most so many days before."""
        written = {}
        for day in _days_since(home / "sessions", min(span) - days_before * _DAY):
            for name in files.names(day):
                path = day / name
                if name.endswith(".jsonl") and span.may_have_changed(path) and (header := self._header(path)):
                    written[path] = header
        return written

    def _header(self, path: Path) -> Header | None:
        with contextlib.suppress(OSError, Unreadable):
            if path not in self._headers and (header := read_header(path)):
                self._headers[path] = header
        return self._headers.get(path)


def _days_since(sessions: Path, since: float) -> list[Path]:
    """List the folders `YEAR/MONTH/DAY` from that day on. It starts a day early, to suit any time zone."""
    first = time.strftime("%Y/%m/%d", time.gmtime(max(0, since - _DAY)))
    months = [f"{year}/{month}" for year in files.names(sessions) for month in files.names(sessions / year)]
    days = [
        f"{month}/{day}" for month in months if month >= first[:7] for day in files.names(sessions / month)
    ]
    return [sessions / day for day in days if day >= first]


def _fold_own(summary: Summary, row: Row) -> None:
    if typed_text(row) is not None or _is_answer(summary, row):
        summary["since"] = time_of(row)
        spending.restart_usage(summary)
    elif (tokens := _tokens_of_call(summary, row)) is not None:
        spending.add_usage(summary, spending.usage_of_calls((summary.get("model"), tokens)))


def _is_answer(summary: Summary, row: Row) -> bool:
    """Note the model's tool calls, and say whether this row has the user's answer to a question."""
    match row.get("payload"):
        case {"type": "function_call" | "custom_tool_call", "name": name, "call_id": call_id}:
            summary["has_called"] = True
            if name == QUESTION_TOOL:
                summary["question"] = call_id
        case {"type": "function_call_output", "call_id": call_id}:
            return bool(call_id == summary.get("question"))
    return False


def _own_calls_in(parent_id: str | None, span: Span) -> Reader:
    def fold(summary: Summary, row: Row) -> None:
        tokens = _tokens_of_call(summary, row)
        # A subagent that was given its parent's history repeats the parent's rows.
        if tokens is None or (parent_id and _is_inherited(summary, row["payload"], parent_id)):
            return
        if span.admits(summary, time_of(row)):
            spending.add_usage(summary, spending.usage_of_calls((summary.get("model"), tokens)))

    return Reader(f"codex-2-since-{round(span.since * 1000)}", _CALLS, fold)


def _is_inherited(summary: Summary, call: Row, parent_id: str) -> bool:
    if "thread_id" in call:
        return bool(call["thread_id"] == parent_id)
    return bool(summary.get("turn", "") < summary.get("thread", ""))  # Both ids begin with their time.


def _tokens_of_call(summary: Summary, row: Row) -> Tokens | None:
    """Return the tokens of the call that this row is the first to tell of, if there is one.

    Older versions write only a running total, which they repeat. Newer ones write a record before it.
    """
    match row:
        case {"type": "session_meta", "payload": {"id": str(thread_id)}}:
            summary.setdefault("thread", thread_id)
        case {"payload": {"type": "task_started", "turn_id": str(turn_id)}}:
            summary["turn"] = turn_id
        case {"type": "turn_context", "payload": {"model": str(model)}}:
            summary["model"] = model
        case {"type": "token_usage_record", "payload": {"usage": {"total_tokens": int(total)} as figures}}:
            summary["has_records"] = True
            return _by_kind(total, figures)
        case {"payload": {"info": {"total_token_usage": total, "last_token_usage": dict(last)}}}:
            is_new = total != summary.get("total") and not summary.get("has_records")
            summary["total"] = total
            if is_new:
                both = Tokens.of(input=last.get("input_tokens"), output=last.get("output_tokens"))
                return _by_kind(sum(both), last)
    return None


def _by_kind(total: int, figures: Mapping[Any, object]) -> Tokens:
    return Tokens.out_of(
        total, cache_read=figures.get("cached_input_tokens"), output=figures.get("output_tokens")
    )


def _last_typed(path: Path) -> str | None:
    return next(filter(None, map(typed_text, rows_backwards(path, TYPED))), None)
