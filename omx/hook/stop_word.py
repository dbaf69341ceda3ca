"""Tells the stop word from a sentence that mentions it. This needs only the standard library."""

import re
from collections.abc import Collection

_CLOSING = ".!?,;:…。、\uff01\uff1f"
_NAME = re.compile(r"[a-z0-9][a-z0-9-]*")
_MOST_UNCHECKED_MODES = 3


def prompt_text(value: object) -> str | None:
    """Return a payload's prompt, which is a string or a list of parts that are all text."""
    if isinstance(value, str):
        return value
    if not isinstance(value, list):
        return None
    texts = []
    for part in value:
        if not isinstance(part, dict) or not isinstance(part.get("text"), str):
            return None
        texts.append(part["text"])
    return "\n".join(texts)


def recognise(prompt: object, words: Collection[str], modes: Collection[str] | None) -> list[str] | None:
    """Return the modes that follow the stop word, or None if the prompt is anything else.

    `modes` is None if the adapters cannot be read. Then a few words that could be modes count as modes.
    """
    text = (prompt_text(prompt) or "").strip().lower().removeprefix("/")
    first, *rest = text.rstrip(f"{_CLOSING} ").replace(",", " ").split() or [""]
    if first not in words:
        return None
    if modes is None:
        are_modes = len(rest) <= _MOST_UNCHECKED_MODES and all(map(_NAME.fullmatch, rest))
    else:
        are_modes = all(name in modes for name in rest)
    return rest if are_modes else None
