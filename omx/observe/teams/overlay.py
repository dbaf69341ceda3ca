"""The blocks that a host puts into the user's instruction file for its workers."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter.teams import Overlay
from omx.errors import Unreadable, explain
from omx.observe.roots import Root
from omx.system import files

_FENCE = re.compile(rb" {0,3}(`{3,}(?=[^`]*$)|~{3,})(.*)", re.DOTALL)


class OverlaidFile(NamedTuple):
    path: Path | None = None  # where the text really is, if there is a block to strip
    doubts: tuple[str, ...] = ()


def strip(text: bytes, markers: Sequence[tuple[str, str]]) -> tuple[bytes, list[int]]:
    """The text without its whole blocks, and the line numbers of START markers that have no END."""
    ends = {start.encode(): end.encode() for start, end in markers}
    mark = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
    kept: list[bytes] = []
    unclosed: list[int] = []
    block: tuple[int, int, bytes] | None = None  # its place in `kept`, its line number, its END
    fence = b""
    for number, line in enumerate(text[len(mark) :].splitlines(keepends=True), 1):
        kept.append(line)
        if run := _FENCE.match(line):
            if not fence:
                fence = run[1]
            elif run[1].startswith(fence) and not run[2].strip():
                fence = b""
        elif not fence and not line.startswith((b"    ", b"\t")):
            if line.strip() in ends:
                unclosed += [block[1]] if block else []
                block = len(kept) - 1, number, ends[line.strip()]
            elif block and line.strip() == block[2]:
                has_gap = block[0] > 0 and not kept[block[0] - 1].strip(b"\r\n")
                del kept[block[0] - has_gap :]
                block = None
    return mark + b"".join(kept), unclosed + ([block[1]] if block else [])


def read_overlay(overlay: Overlay, root: Root, top: Path) -> OverlaidFile:
    name = root.base / overlay.file
    try:
        text = files.read(name)
    except FileNotFoundError:
        return OverlaidFile()
    except OSError as error:
        return OverlaidFile(doubts=(f"{explain(error)}. It may still hold a team's instructions.",))
    except Unreadable as cause:
        return OverlaidFile(doubts=(f"{name}: {cause}. It may still hold a team's instructions.",))
    stripped, unclosed = strip(text, overlay.markers)
    doubts = [
        f"{name}, line {line}: a team's START marker has no END, so that text stays." for line in unclosed
    ]
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        doubts.append(f"{name} is UTF-16, so it was not searched for a team's instructions.")
    path = files.real(name)
    if stripped != text and (not path.is_relative_to(top) or ".git" in path.relative_to(top).parts):
        doubts.append(f"{name} holds a team's instructions, but leads out of the project. It was left.")
        stripped = text
    return OverlaidFile(path if stripped != text else None, tuple(doubts))
