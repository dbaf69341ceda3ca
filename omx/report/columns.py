"""Lays text out in columns by the cells that it takes on a terminal.

rich can do this too, but importing it would add a third to the time of `omx ps`.
"""

import unicodedata

from omx.text import printable


def cell_text(text: str) -> str:
    """Make any text one line that a terminal shows as it is."""
    return printable(" ".join(text[:1000].split()))


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(map(_cells, text))


def cut(text: str, width: int) -> str:
    """Shorten text at its end."""
    if width_of(text) <= width:
        return text
    kept, room = "", width - 1
    for character in text:
        room -= _cells(character)
        if room < 0:
            break
        kept += character
    return kept + "…"


def pad(text: str, width: int, *, to_the_right: bool = False) -> str:
    spaces = " " * (width - width_of(text))
    return spaces + text if to_the_right else text + spaces


def _cells(character: str) -> int:
    if character == "\ufe0f":  # it turns the narrow symbol before it into a wide emoji
        return 1
    if unicodedata.category(character) in ("Mn", "Me"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
