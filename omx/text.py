"""Holds small helpers for wording, which also keep text from a file harmless in a terminal."""

import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

PLACEHOLDER = re.compile(r"\{([\w.]+)\}")


def fill(template: str, values: Mapping[str, object]) -> str:
    """Replace each `{name}` that has a value. Unlike `str.format`, it evaluates nothing."""
    return PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)


def printable(text: str) -> str:
    """Return the text with escapes, line breaks and direction overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if character.isprintable() or character in "\u00a0\u3000":
        return character
    return ascii(character)[1:-1]


def shorten(value: object, width: int = 100) -> str:
    """Return a field's value as one short line."""
    parts = value[:width] if isinstance(value, list) else [value]
    text = ", ".join("…" if isinstance(part, list | dict) else str(part) for part in parts)
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width else line[: width - 1] + "…"


def some_of(names: Sequence[str], most: int = 10) -> str:
    """Join names with commas, and count those beyond the first few."""
    if len(names) > most:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)


def count(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("s") else "s"
    return f"{number} {noun}{'' if number == 1 else plural}"


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(0, int(seconds))} s"


def timestamp(moment: float) -> str:
    """Write a time as ISO 8601 in UTC, to the millisecond, as JavaScript writes it."""
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
