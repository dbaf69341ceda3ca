"""Adding a value to JSON text, and taking it out again, with every other character left in place."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

Route = Sequence[str | int]
_GAP = re.compile(r"[ \t\r\n,:]*")
_LAST_LINE = re.compile(r"(\r?\n[ \t]*)?\Z")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    key: str | int
    start: int
    value: int  # where its value starts
    end: int


def append(text: str, route: Route, value: object, key: str | None = None) -> str:
    """Add to the end of the array at `route`, or under `key` to the object there, laid out like the rest."""
    opening = _locate(text, route)
    members, closing = _members(text, opening)
    newline = "\r\n" if "\r\n" in text else "\n"
    indented = re.search(r"\n([ \t]+)\S", text)
    step = indented[1] if indented else "  "
    if members:
        at, before, after = members[-1].end, ",", ""
        lead = _line_break(text[: members[-1].start])
    else:
        is_one_line = "\n" not in text.strip() and bool(route)
        line = text[text.rfind("\n", 0, opening) + 1 : opening]
        at, before = closing, ""
        after = "" if is_one_line else newline + line[: len(line) - len(line.lstrip(" \t"))]
        lead = after and after + step
    body = json.dumps(value, indent=step if lead else None).replace("\n", lead)
    name = "" if key is None else f"{json.dumps(key)}: "
    return text[:at] + before + lead + name + body + after + text[at:]


def remove(text: str, route: Route) -> str:
    """Take out the value at `route`, with the comma and the line breaks that `append` gave it."""
    members, closing = _members(text, _locate(text, route[:-1]))
    index = _index(members, route[-1])
    member = members[index]
    if index:
        return text[: members[index - 1].end] + text[member.end :]
    if len(members) > 1:
        return text[: member.start] + text[members[1].start :]
    head = text[: member.start]
    return head.removesuffix(_line_break(head)) + text[closing:]


def _line_break(head: str) -> str:
    """The line break and indentation that this text ends with, if it does."""
    match = _LAST_LINE.search(head)
    return match[0] if match else ""


def _skip(text: str, position: int) -> int:
    match = _GAP.match(text, position)
    return match.end() if match else position


def _members(text: str, opening: int) -> tuple[list[_Member], int]:
    """The members of the object or array that opens here, and where it closes. The text is valid JSON."""
    members: list[_Member] = []
    position = _skip(text, opening + 1)
    while text[position] not in "]}":
        key, value = len(members), position
        if text[opening] == "{":
            key, after_key = _DECODER.raw_decode(text, position)
            value = _skip(text, after_key)
        _, end = _DECODER.raw_decode(text, value)
        members.append(_Member(key, position, value, end))
        position = _skip(text, end)
    return members, position


def _index(members: Sequence[_Member], key: str | int) -> int:
    """Of a key that occurs twice, parsers take the last."""
    return max(index for index, member in enumerate(members) if member.key == key)


def _locate(text: str, route: Route) -> int:
    position = _skip(text, 0)
    for key in route:
        members, _ = _members(text, position)
        position = members[_index(members, key)].value
    return position
