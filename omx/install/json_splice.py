"""Adds a value to JSON text and takes it out again, with every other character left in place."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

Keys = Sequence[str | int]  # the way from the top of a document to one of its values
_GAP = re.compile(r"[ \t\r\n,:]*")
_LAST_LINE = re.compile(r"(\r?\n[ \t]*)?\Z")
_INDENTED = re.compile(r"\n([ \t]+)\S")
_DECODER = json.JSONDecoder()


class _Member(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


def append(text: str, keys: Keys, value: object, key: str | None = None) -> str:
    """Add to the end of the array at `keys`, or under `key` to the object there, laid out like the rest."""
    opening = _locate(text, keys)
    members, closing = _members(text, opening)
    indented = _INDENTED.search(text)
    step = indented[1] if indented else "  "

    position, comma, lead, trail = closing, "", "", ""
    if members:
        position, comma = members[-1].end, ","
        lead = _line_break(text[: members[-1].start])
    elif "\n" in text.strip() or not keys:  # a document on one line stays on one line
        line = text[text.rfind("\n", 0, opening) + 1 : opening]
        trail = newline_of(text) + line.removesuffix(line.lstrip(" \t"))
        lead = trail + step

    member = json.dumps(value, indent=step if lead else None).replace("\n", lead)
    if key is not None:
        member = f"{json.dumps(key)}: {member}"
    return text[:position] + comma + lead + member + trail + text[position:]


def remove(text: str, keys: Keys) -> str:
    """Take out the value at `keys`, with the comma and the line breaks that `append` gave it."""
    members, closing = _members(text, _locate(text, keys[:-1]))
    index = _index(members, keys[-1])
    member = members[index]
    if index:
        return text[: members[index - 1].end] + text[member.end :]
    if len(members) > 1:
        return text[: member.start] + text[members[1].start :]
    head = text[: member.start]
    return head.removesuffix(_line_break(head)) + text[closing:]


def replace(text: str, keys: Keys, literal: str) -> tuple[str, str]:
    """Put this JSON text in place of the value at `keys`. Returns the document and the text that it lost."""
    start = _locate(text, keys)
    _, end = _DECODER.raw_decode(text, start)
    return text[:start] + literal + text[end:], text[start:end]


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _line_break(head: str) -> str:
    """Return the line break and indentation that this text ends with, if it does."""
    match = _LAST_LINE.search(head)
    return match[0] if match else ""


def _skip(text: str, position: int) -> int:
    match = _GAP.match(text, position)
    return match.end() if match else position


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """Return the members of the object or array that opens here, and where it closes. The JSON is valid."""
    members: list[_Member] = []
    position = _skip(text, opening + 1)
    while text[position] not in "]}":
        key, value_start = len(members), position
        if text[opening] == "{":
            key, after_key = _DECODER.raw_decode(text, position)
            value_start = _skip(text, after_key)
        _, end = _DECODER.raw_decode(text, value_start)
        members.append(_Member(key, position, value_start, end))
        position = _skip(text, end)
    return members, position


def _index(members: Sequence[_Member], key: str | int) -> int:
    """Find a member. Of a key that occurs twice, parsers take the last."""
    return max(index for index, member in enumerate(members) if member.key == key)


def _locate(text: str, keys: Keys) -> int:
    position = _skip(text, 0)
    for key in keys:
        members, _ = _members(text, position)
        position = members[_index(members, key)].value_start
    return position
