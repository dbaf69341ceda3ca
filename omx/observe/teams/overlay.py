"""Finds the blocks that a host puts into the user's instruction file for its workers."""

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
    warnings: tuple[str, ...] = ()


class _OpenBlock(NamedTuple):
    position: int  # of its START among the lines that are kept
    line_number: int
    end: bytes


def strip(text: bytes, markers: Sequence[tuple[str, str]]) -> tuple[bytes, list[int]]:
    """Return the text without its whole blocks, and the line numbers of START markers that have no END."""
    ends = {start.encode(): end.encode() for start, end in markers}
    bom = codecs.BOM_UTF8 if text.startswith(codecs.BOM_UTF8) else b""
    kept: list[bytes] = []
    unclosed: list[int] = []
    block: _OpenBlock | None = None
    fence = b""
    for number, line in enumerate(text[len(bom) :].splitlines(keepends=True), 1):
        kept.append(line)
        fence = _fence_after(line, fence)
        if fence or line.startswith((b"    ", b"\t")):
            continue  # a marker in a code block is only quoted
        if line.strip() in ends:
            if block:
                unclosed.append(block.line_number)
            block = _OpenBlock(len(kept) - 1, number, ends[line.strip()])
        elif block and line.strip() == block.end:
            start = block.position
            if start > 0 and not kept[start - 1].strip(b"\r\n"):
                start -= 1  # the host puts a blank line before its block
            del kept[start:]
            block = None
    if block:
        unclosed.append(block.line_number)
    return bom + b"".join(kept), unclosed


def _fence_after(line: bytes, fence: bytes) -> bytes:
    """Return the code fence that is open after this line, given the one that was open before it."""
    found = _FENCE.match(line)
    if not found:
        return fence
    if not fence:
        return found[1]
    if found[1].startswith(fence) and not found[2].strip():
        return b""
    return fence


def read_overlay(overlay: Overlay, root: Root, top: Path) -> OverlaidFile:
    name = root.base / overlay.file
    try:
        text = files.read(name)
    except FileNotFoundError:
        return OverlaidFile()
    except OSError as error:
        return OverlaidFile(warnings=(f"{explain(error)}. It may still hold a team's instructions.",))
    except Unreadable as cause:
        return OverlaidFile(warnings=(f"{name}: {cause}. It may still hold a team's instructions.",))
    stripped, unclosed = strip(text, overlay.markers)
    warnings = []
    for line in unclosed:
        warnings.append(f"{name}, line {line}: a team's START marker has no END, so that text stays.")
    if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        warnings.append(f"{name} is UTF-16, so it was not searched for a team's instructions.")
    path = files.real(name)
    if stripped != text and (not path.is_relative_to(top) or ".git" in path.relative_to(top).parts):
        warnings.append(f"{name} holds a team's instructions, but leads out of the project. It was left.")
    elif stripped != text:
        return OverlaidFile(path, tuple(warnings))
    return OverlaidFile(None, tuple(warnings))
