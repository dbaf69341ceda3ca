"""Counts the model calls and tokens of a session and its subagents.

Tokens are those that went in, whether new, cached or written to the cache, and those that came out.
"""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from omx.adapter import fields
from omx.clients import spending
from omx.clients.claude_code.loops import HISTORY
from omx.clients.claude_code.registry import Entry, Places, pane_transcripts
from omx.clients.claude_code.run import Run
from omx.clients.protocol import PastRun, Rounds
from omx.clients.spending import (
    Summary,
    Tokens,
    Usage,
)
from omx.clients.transcripts import Reader, Row, Span, Summaries, time_of
from omx.errors import Unreadable
from omx.system import files
from omx.text import timestamp

_SEPARATE_CALLS = ("advisor_message", "compaction")  # the iterations that an answer's own figures leave out


def count(run: Run) -> Usage | None:
    """Return the work since the user last typed or answered, or since this run began if that is later."""
    now = run.runtime.clock.now()
    try:
        span = Span(_last_input(run.entry, run.history(), now), now)
        main = run.transcript()
        if main is None:
            return None if run.entry.prompted_at else Usage(span.since, 0, 0)
        reader = _reader(span)
        own = run.summaries.summarize(main, reader)
    except (OSError, Unreadable):
        return None
    in_panes = pane_transcripts(
        run.entry, run.places.home, main, 0 if span.was_clock_set_back else span.since
    )
    others = run.summaries.of_readable([*_of_subagents(main, span), *in_panes], reader)
    return spending.total_usage([own, *others], span.since)


def _last_input(entry: Entry, history: Summary, now: float) -> float:
    typed_at: float = (history.get("prompt") or {}).get("at", 0)
    since = history.get("answered_at") or typed_at
    # The transcript can lag behind the client's entry, and the entry misses a typed slash command.
    if entry.prompted_at > max(typed_at, history.get("refused_at", 0)):
        since = max(since, entry.prompted_at)
    if since and Span(entry.started_at, now).was_clock_set_back:
        return since
    return max(since, entry.started_at)


def past_runs(summaries: Summaries, places: Places, span: Span, rounds: Rounds | None) -> Iterator[PastRun]:
    def task_in(path: Path) -> str | None:
        prompt = summaries.glance(path, HISTORY).get("prompt")
        return str(prompt["text"]) if prompt else None

    if rounds:
        reader, kept = _reader(span, only_headless=True), places.transcripts_of(rounds.folder).glob("*.jsonl")
        paths = [path for path in kept if files.modified(path) >= rounds.written_after]
    else:
        reader = _reader(span)._replace(name="claude-code-runs")
        paths = list(filter(span.may_have_changed, places.home.glob("projects/*/*.jsonl")))
    for main in paths:
        if any(parts := summaries.of_readable([main, *_of_subagents(main, span)], reader)):
            folder, usage = files.absolute(parts[0].get("folder")), spending.usage_from_first_call(parts)
            yield PastRun(main.stem, folder, usage, files.modified(main), functools.partial(task_in, main))


def _reader(span: Span, *, only_headless: bool = False) -> Reader:
    since = timestamp(span.since)
    span = span._replace(since=time_of({"timestamp": since}))  # to the millisecond, as the rows have it

    def fold(summary: Summary, row: Row) -> None:
        if only_headless and not str(row.get("entrypoint")).startswith("sdk"):
            return
        match row:
            case {"message": {"model": "<synthetic>"}}:  # the client's own words, such as an error
                return
            case {"type": "assistant", "message": {"id": str(call)}} if span.admits(summary, time_of(row)):
                summary.setdefault("folder", row.get("cwd"))
                _add(summary, call, row["message"])

    name = "claude-code-headless-usage-2" if only_headless else "claude-code-usage-2"
    return Reader(name, [b'"type":"assistant"'], fold, since)


def _add(summary: Summary, call_id: str, message: Row) -> None:
    """Count a call once. Each block of its answer has a row, and the last one has the final figures."""
    usage = message["usage"] if isinstance(message.get("usage"), dict) else {}
    iterations = fields.tables(usage.get("iterations"))  # The server may have made further calls for it.
    parts = [usage, *(part for part in iterations if part.get("type") in _SEPARATE_CALLS)]
    calls = [(part.get("model") or message.get("model"), _tokens_in(part)) for part in parts]
    spending.count_once(summary, call_id, spending.usage_of_calls(*calls))


def _tokens_in(figures: Row) -> Tokens:
    tokens = Tokens.of(
        input=figures.get("input_tokens"),
        cache_read=figures.get("cache_read_input_tokens"),
        cache_write=figures.get("cache_creation_input_tokens"),
        output=figures.get("output_tokens"),
    )
    match figures.get("cache_creation"):
        case {"ephemeral_1h_input_tokens": int(for_an_hour)} if 0 < for_an_hour <= tokens.cache_write:
            return tokens._replace(cache_write=tokens.cache_write - for_an_hour, cache_write_1h=for_an_hour)
    return tokens


def _of_subagents(main: Path, span: Span) -> list[Path]:
    return [
        Path(folder, name)
        for folder, _, names in os.walk(main.with_suffix("") / "subagents")
        for name in names
        if name.endswith(".jsonl") and span.may_have_changed(Path(folder, name))
    ]
