"""Counts the model calls and tokens of a session and its subagents."""

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from omx.clients.codex.threads import QUESTION_TOOL, TYPED, Header, Thread, read_header, typed_text
from omx.clients.protocol import PastRun, Rounds, Usage
from omx.clients.spending import Tokens
from omx.clients.transcripts import (
    Reader,
    Row,
    Span,
    Summaries,
    Summary,
    add_usage,
    restart_usage,
    rows_backwards,
    time_of,
    total_usage,
    usage_from_first_call,
    usage_of_calls,
)
from omx.errors import Unreadable
from omx.system import files

_DAY = 24 * 3600
_DAYS_RESUMED = 30  # a conversation stays in the folder of its first day
_CALLS = (b'"token_usage_record"', b'"token_count"', b'"session_meta"', b'"task_started"', b'"turn_context"')
_TOOL_CALLS = (b'"type":"function_call"', b'"type":"custom_tool_call"')
_ANSWER = rb'"output":"{\"answers\":{\"'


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
        return total_usage([summary, *parts], since)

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
            usage, task = usage_from_first_call(parts), functools.partial(_last_typed, main)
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
        restart_usage(summary)
    elif (tokens := _tokens_of_call(summary, row)) is not None:
        add_usage(summary, usage_of_calls((summary.get("model"), tokens)))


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
            add_usage(summary, usage_of_calls((summary.get("model"), tokens)))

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
