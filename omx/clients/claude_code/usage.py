"""Counts the model calls and tokens of a session and its subagents.

Tokens are those that went in, whether new, cached or written to the cache, and those that came out.
"""

import os
from pathlib import Path

from omx.clients.claude_code.run import Run
from omx.clients.claude_code.teammates import pane_transcripts
from omx.clients.protocol import Usage
from omx.clients.transcripts import Reader, Row, Summaries, Summary, add_usage, total_usage
from omx.errors import Unreadable
from omx.system import files
from omx.text import timestamp

_TOKEN_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens")
_RECENT_CALLS = 8


def count(run: Run) -> Usage | None:
    """Return the work since the user last typed, or since this run began if that is later."""
    try:
        # The transcript can lag behind the client's entry, and the entry misses a typed slash command.
        in_transcript = (run.history().get("prompt") or {}).get("at", 0)
        since = max(in_transcript, run.entry.prompted_at, run.entry.started_at)
        main = run.transcript()
        if main is None:
            return None if run.entry.prompted_at else Usage(since, 0, 0)
        reader = _reader(timestamp(since))
        own = run.summaries.summarize(main, reader)
    except (OSError, Unreadable):
        return None
    others = [*_of_subagents(main, since), *pane_transcripts(run.entry, run.places.home, main, since)]
    return total_usage([own, *run.summaries.of_readable(others, reader)], since)


def count_headless(
    summaries: Summaries, folder: Path, since: float, written_after: float
) -> dict[str, Usage]:
    """Count the work of each session with a transcript in this folder, as far as it ran headless."""
    reader = _reader(timestamp(since), only_headless=True)
    found = {}
    for name in files.names(folder):
        if not name.endswith(".jsonl") or files.modified(main := folder / name) < written_after:
            continue
        parts = summaries.of_readable([main, *_of_subagents(main, since)], reader)
        if any(parts):
            found[main.stem] = total_usage(parts, since)
    return found


def _reader(since: str, *, only_headless: bool = False) -> Reader:
    def fold(summary: Summary, row: Row) -> None:
        if only_headless and not str(row.get("entrypoint")).startswith("sdk"):
            return
        match row:
            case {"message": {"model": "<synthetic>"}}:  # the client's own words, such as an error
                return
            case {
                "type": "assistant",
                "timestamp": str(at),
                "message": {"id": str(call), "usage": dict(usage)},
            }:
                if at >= since:
                    _add(summary, call, usage)

    name = "claude-code-headless-usage-1" if only_headless else "claude-code-usage-1"
    return Reader(name, [b'"type":"assistant"'], fold, since)


def _add(summary: Summary, call_id: str, usage: Row) -> None:
    """Count a call once. Each block of its answer has a row, and the last one has the final figures."""
    tokens = sum(usage[key] for key in _TOKEN_KEYS if isinstance(usage.get(key), int))
    recent = summary.setdefault("recent", {})
    if call_id in recent:
        add_usage(summary, calls=0, tokens=tokens - recent[call_id])
    else:
        add_usage(summary, calls=1, tokens=tokens)
    recent[call_id] = tokens
    if len(recent) > _RECENT_CALLS:
        del recent[next(iter(recent))]


def _of_subagents(main: Path, since: float) -> list[Path]:
    found = []
    for folder, _, names in os.walk(main.with_suffix("") / "subagents"):
        for name in names:
            if name.endswith(".jsonl") and files.modified(Path(folder, name)) >= since:
                found.append(Path(folder, name))
    return found
