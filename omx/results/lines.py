"""Defines a line of output with its tone, keeps long lists short, and lays text out in columns.

rich can lay out columns too, but importing it would add a third to the time of `omx ps`.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, TypeVar

from omx.text import UUID, printable, short_ids

T = TypeVar("T")
Tone = Literal["plain", "heading", "good", "bad", "warning", "faint", "verbatim"]
Line = tuple[Tone, str]
LONGEST_LIST = 20  # longer lists are cut or summed up; --json has them whole
# An id in a sentence or in omx's own command. A client's command needs the whole of it.
_SESSION = re.compile(
    rf"(?P<before>(?<!-)session |\bcancel (?:\S+ ){{0,3}}--session )(?P<id>\w*?{UUID.pattern})(?![\w/-])"
)


def tidy(lines: Iterable[Line], cwd: str | None = None) -> Iterator[Line]:
    """Make lines safe for a terminal, and shorten sessions' ids and the paths below `cwd`."""
    lines = list(lines)
    short = short_ids(match["id"] for _, text in lines for match in _SESSION.finditer(text))
    can_shorten = cwd and cwd != os.path.dirname(cwd)
    for tone, text in lines:
        if can_shorten and tone != "verbatim":
            # A command has to work wherever it is pasted, so the path after its -C stays whole.
            start, option, rest = text.partition(" -C ")
            text = start.replace(f" {cwd}{os.sep}", " ") + option + rest
        if short and tone != "verbatim":
            text = _SESSION.sub(lambda match: match["before"] + short[match["id"]], text)
        yield tone, printable(text)


def capped(tone: Tone, prefix: str, texts: Sequence[str]) -> Iterator[Line]:
    """Yield a line for each of the first texts, and one that counts the rest."""
    return each_capped(texts, lambda text: [(tone, prefix + text)], prefix)


def each_capped(items: Sequence[T], word: Callable[[T], Iterable[Line]], prefix: str = "") -> Iterator[Line]:
    for item in items[:LONGEST_LIST]:
        yield from word(item)
    yield from count_rest(len(items), prefix)


def count_rest(total: int, prefix: str = "") -> Iterator[Line]:
    if total > LONGEST_LIST:
        yield "plain", f"{prefix}… and {total - LONGEST_LIST} more. --json lists them all."


def cell_text(text: str) -> str:
    """Make any text one line that a terminal shows as it is."""
    return printable(" ".join(text[:1000].split()))


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut(text: str, width: int) -> str:
    """Shorten text at its end."""
    if width_of(text) <= width:
        return text
    kept = text[: max(0, width - 1)]
    while kept and width_of(kept) >= width:
        kept = kept[:-1]
    return kept + "…"


def pad(text: str, width: int, *, to_the_right: bool = False) -> str:
    spaces = " " * (width - width_of(text))
    return spaces + text if to_the_right else text + spaces
