"""Reads the JSON Lines files in which clients keep a conversation. They reach hundreds of megabytes.

Only the lines that contain one of the caller's `needles` are parsed, and memory holds a few blocks at most.
A line that is broken, oversized or still being written is passed over. A missing file raises OSError.
"""

import contextlib
import json
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from msgspec.structs import asdict

from omx import schema
from omx.adapter import fields
from omx.clients.spending import (
    Summary,
)
from omx.errors import Unreadable
from omx.schema import Value
from omx.system import documents, files
from omx.system.folders import cache_folder

Row = dict[str, Any]
FORMAT = 2
_BLOCK = 256 * 1024
_LONGEST_LINE = 8 * 1024 * 1024
LONG = 8 * 1024 * 1024  # reading more bytes than this would be noticed
_BEFORE_A_PROMPT = 1024 * 1024  # these hold the settings of its turn
_WORTH_SAVING = 256 * 1024  # reading fewer bytes than this again costs less than saving what they said
_SEAM = 256  # the bytes before a saved offset, which show whether the file has been rewritten
_KEPT_SECONDS = 30 * 24 * 3600
_MOST_REMEMBERED = 2000
_CLOCK_BLUR = 2
_JUST_NOW = 10  # the seconds around the present in which a row that was just written is dated
_TIMESTAMP = re.compile(rb'"timestamp":"(\d{4}-[\d:.TZ-]+)"')


class Reader(NamedTuple):
    """Folds the rows of a transcript into a summary, which starts empty and must stay plain JSON."""

    name: str  # names its cache files, so it has to change whenever the summary's meaning does
    needles: Sequence[bytes]
    fold: Callable[[Summary, Row], None]
    since: str | None = None  # an ISO timestamp; the reader starts a little before the first row after it
    prompts: Sequence[bytes] = ()  # the needles of the rows that may be a person's prompt
    prompt_key: str = ""  # the key that such a row gives a summary
    from_last_prompt: bool = False


class Span(NamedTuple):
    """Stands for the time from a moment until now, during which the clock may have been set back."""

    since: float
    now: float

    @property
    def was_clock_set_back(self) -> bool:
        return self.since > self.now + _CLOCK_BLUR

    def admits(self, summary: Summary, moment: float) -> bool:
        """Say whether the next row of a file is within the span. The summary notes the `first` that is."""
        if self.was_clock_set_back:
            is_within = "first" in summary or moment >= self.since or abs(self.now - moment) <= _JUST_NOW
        else:
            is_within = self.since <= moment <= self.now + _JUST_NOW
        if is_within:
            summary.setdefault("first", moment)
        return is_within

    def may_have_changed(self, path: Path) -> bool:
        return self.was_clock_set_back or files.modified(path) >= self.since


class _Position(Value):
    """Says how far a transcript has been read. It is the content of a cache file."""

    path: str
    since: str | None
    offset: int
    summary: Summary
    seam: int = 0
    saved_offset: int = 0
    format: int = FORMAT


def time_of(row: Row) -> float:
    """Return a row's ISO `timestamp` in seconds, or 0 if it has none."""
    try:
        return datetime.fromisoformat(row["timestamp"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return 0


def text_of(parts: list[object]) -> str:
    """Join the texts of a message's parts."""
    return " ".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))


def first_row(path: Path) -> Row:
    """Return the row that a transcript begins with, or an empty one if that is broken."""
    with files.open_regular(path) as file:
        line = file.readline(_LONGEST_LINE)
    return next(iter(_rows_in(line, 0, len(line), [b"{"])), {})


def rows_backwards(path: Path, needles: Sequence[bytes], limit: int | None = None) -> Iterator[Row]:
    """Yield the rows that contain a needle, the newest first, from the last `limit` bytes or from all."""
    with files.open_regular(path) as file:
        for _, rows in _blocks_backwards(file, needles, limit):
            yield from reversed(rows)


def _blocks_backwards(
    file: BinaryIO, needles: Sequence[bytes], limit: int | None
) -> Iterator[tuple[int, list[Row]]]:
    """Yield the offset of each block, with the rows that begin in it and contain a needle."""
    end = os.fstat(file.fileno()).st_size
    floor = 0 if limit is None else max(0, end - limit)
    carried = b""  # the end of a line that begins in an earlier block
    while end > floor:
        start = max(floor, end - _BLOCK)
        file.seek(start)
        block = file.read(end - start) + carried
        first = block.find(b"\n", 0, end - start) + 1 if start else 0
        if start and not first:
            carried = block if len(block) <= _LONGEST_LINE else b""
        else:
            carried = block[:first]
            yield start, _rows_in(block, first, len(block), needles)
        end = start


class Summaries:
    """Summarizes transcripts, and reads only what has been appended since the last time.

    It remembers that in this object, and for large files also in the user's cache folder.
    """

    def __init__(self) -> None:
        self._folder = cache_folder() / "transcripts"
        self._positions: dict[tuple[Path, str], _Position] = {}

    def summarize(self, path: Path, reader: Reader, limit: int | None = None) -> Summary:
        """Return the reader's summary of the whole file. The caller must not change it.

        If more than `limit` bytes are unread, only that many are read, from the end, and not remembered.
        """
        key = (path, reader.name)
        with files.open_regular(path) as file:
            known = self._positions.pop(key, None) or self._load(path, reader)
            if known is None or known.since != reader.since or _seam(file, known.offset) != known.seam:
                start = _start_for(file, reader)
                summary = {"is_partial": True} if start and reader.from_last_prompt else {}
                known = _Position(str(path), reader.since, start, summary, saved_offset=start)
            size = os.fstat(file.fileno()).st_size
            if limit is not None and size - known.offset > limit:
                _fold_from(file, size - limit, reader, known.summary)
                return known.summary
            offset = _fold_from(file, known.offset, reader, known.summary)
            position = known.replace(offset=offset, seam=_seam(file, offset))
        if offset - position.saved_offset >= _WORTH_SAVING:
            position = position.replace(saved_offset=offset)
            self._save(path, reader, position)
        self._positions[key] = position
        if len(self._positions) > _MOST_REMEMBERED:
            del self._positions[next(iter(self._positions))]  # the one that was asked for longest ago
        return position.summary

    def glance(self, path: Path, reader: Reader) -> Summary:
        """Summarize a file, but from its last prompt on if much is unread. The summary then `is_partial`."""
        known = self._positions.get((path, reader.name)) or self._load(path, reader)
        if os.stat(path).st_size - (known.offset if known else 0) > LONG:
            recent = self.summarize(
                path, reader._replace(name=f"{reader.name}-recent", from_last_prompt=True)
            )
            if recent.get(reader.prompt_key):  # A hook may have refused the last prompt.
                return dict(recent)
        return self.summarize(path, reader)

    def of_readable(self, paths: Iterable[Path], reader: Reader) -> list[Summary]:
        """Summarize each of these files, and pass over those that cannot be read."""
        summaries = []
        for path in paths:
            with contextlib.suppress(OSError, Unreadable):
                summaries.append(self.summarize(path, reader))
        return summaries

    def _cache_file(self, path: Path, reader: Reader) -> Path:
        return self._folder / f"{zlib.crc32(os.fsencode(path)):08x}-{reader.name}.json"

    def _load(self, path: Path, reader: Reader) -> _Position | None:
        with contextlib.suppress(schema.Invalid):
            known = schema.load(_Position, documents.peek(self._cache_file(path, reader)))
            is_its_own = (known.format, known.path) == (FORMAT, str(path))
            if is_its_own and 0 <= known.offset <= os.stat(path).st_size:
                return known.replace(saved_offset=known.offset)
        return None

    def _save(self, path: Path, reader: Reader, position: _Position) -> None:
        """Write the cache, if that is possible. Without it the next command is only slower."""
        with contextlib.suppress(OSError, Unreadable):
            files.save(self._cache_file(path, reader), documents.dump_json(asdict(position), indent=None))
            files.prune(self._folder, time.time() - _KEPT_SECONDS)


def _seam(file: BinaryIO, offset: int) -> int:
    start = max(0, offset - _SEAM)
    file.seek(start)
    return zlib.crc32(file.read(offset - start))


def _start_for(file: BinaryIO, reader: Reader) -> int:
    if reader.from_last_prompt:
        for offset, rows in _blocks_backwards(file, reader.prompts, None):
            summary: Summary = {}
            for row in rows:
                reader.fold(summary, row)
            if summary.get(reader.prompt_key):
                return max(0, offset - _BEFORE_A_PROMPT)
        return os.fstat(file.fileno()).st_size
    return _offset_before(file, reader.since) if reader.since else 0


def _offset_before(file: BinaryIO, moment: str) -> int:
    """Return the start of the last block whose first timestamp is older than this one."""
    start = os.fstat(file.fileno()).st_size
    while start > 0:
        start = max(0, start - _BLOCK)
        file.seek(start)
        stamp = _TIMESTAMP.search(file.read(_BLOCK))
        if stamp and stamp[1].decode() < moment:
            break
    return start


def _fold_from(file: BinaryIO, offset: int, reader: Reader, summary: Summary) -> int:
    """Fold every whole line after `offset` into the summary, and return where the last one ends."""
    file.seek(offset)
    while block := file.read(_BLOCK):
        if not block.endswith(b"\n"):
            block += file.readline(_LONGEST_LINE)
        end = block.rfind(b"\n") + 1
        for row in _rows_in(block, 0, end, reader.needles):
            reader.fold(summary, row)
        if end < len(block) and not _skip_long_line(file, len(block) - end):
            return offset + end
        offset = file.tell()
    return offset


def _skip_long_line(file: BinaryIO, length: int) -> bool:
    """Move past a line of which `length` bytes have been read. Returns False if it is still being written."""
    if length < _LONGEST_LINE:
        return False
    while piece := file.readline(_BLOCK):
        if piece.endswith(b"\n"):
            return True
    return False


def _rows_in(block: bytes, start: int, end: int, needles: Sequence[bytes]) -> list[Row]:
    """Parse the lines between two offsets that contain a needle, in their order."""
    lines: dict[int, int] = {}
    for needle in needles:
        position = block.find(needle, start, end)
        while position >= 0:
            line_end = block.find(b"\n", position, end)
            if line_end < 0:
                line_end = end
            lines[max(start, block.rfind(b"\n", start, position) + 1)] = line_end
            position = block.find(needle, line_end + 1, end)
    rows = []
    for line_start in sorted(lines):
        with contextlib.suppress(ValueError, RecursionError):
            line = block[line_start : lines[line_start]]
            rows.append(json.loads(line.decode("utf-8-sig", errors="replace")))
    return fields.tables(rows)
