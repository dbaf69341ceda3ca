"""Settings with a table for each hook: `[[hooks]]`, or `hooks = [{...}]` as a client may write it.

An edit is made in the text, so that taking it back restores every byte. A pattern can match inside a
string, so each edit is only a guess until the result has been parsed and found to mean the right thing.
"""

import contextlib
import re
import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from omx.errors import Unreadable
from omx.install.hook_command import Entry

_KEY = r"""[ \t]*["']?hooks["']?[ \t]*"""
_ARRAY = re.compile(rf"^{_KEY}=[ \t]*\[", re.MULTILINE)
_HEADER = re.compile(rf"(?:\r?\n){{0,2}}^[ \t]*\[\[{_KEY}\]\]", re.MULTILINE)
_STRING = r"""(?:"(?:[^"\\\n]|\\.)*"|'[^'\n]*')"""
_PAIR = re.compile(rf"""\r?\n[ \t]*[\w"'-]+[ \t]*=[ \t]*(?:{_STRING}|\w+)""")
_INLINE = re.compile(rf"""(?=(\{{(?:{_STRING}|[^{{}}"'])*\}}(?:\s*, ?)?))""")
_NEXT_HEADER = re.compile(r"\r?\n[ \t]*\[|\Z")


def installed(text: str, label: str) -> list[str]:
    return [hook["command"] for hook in _parse(text)["hooks"] if _is_own(hook, label)]


def add(text: str, entry: Entry, made: set[str]) -> str:
    import tomlkit

    table = {key: value for key, value in asdict(entry).items() if value is not None}
    pairs = tomlkit.dumps(table).rstrip("\n").split("\n")
    data = _parse(text)
    inline = f"{{{', '.join(pairs)}}}{', ' if data['hooks'] else ''}"
    guesses = (text[: match.end()] + inline + text[match.end() :] for match in _ARRAY.finditer(text))
    if edited := _first(guesses, data | {"hooks": [table, *data["hooks"]]}):
        return edited
    newline = "\r\n" if "\r\n" in text else "\n"
    block = newline.join(["[[hooks]]", *pairs])
    body = re.sub(r"\r?\n\Z", "", text)
    appended = body + newline * 2 + block + text[len(body) :] if text else block + newline
    if edited := _first([appended], data | {"hooks": [*data["hooks"], table]}):
        return edited
    raise Unreadable("its hooks are written in a form that omx cannot add to")


def remove(text: str, label: str, made: set[str]) -> str:
    data = _parse(text)
    for own in [hook for hook in data["hooks"] if _is_own(hook, label)]:
        data["hooks"].remove(own)
        if (edited := _first(_without_one_table(text), data)) is None:
            raise Unreadable("omx's hook was rewritten in a form that omx cannot remove")
        text = edited
    return text


def _without_one_table(text: str) -> Iterator[str]:
    for header in _HEADER.finditer(text):
        following = _NEXT_HEADER.search(text, header.end())
        end = following.start() if following else len(text)
        rest = _PAIR.sub("", text[header.end() : end]) + text[end:]  # comments are the user's, and stay
        is_first_line = header.start() == 0 and "\n" not in header[0]
        yield re.sub(r"\A\r?\n", "", rest) if is_first_line else text[: header.start()] + rest
    for table in _INLINE.finditer(text):
        yield text[: table.start(1)] + text[table.end(1) :]


def _first(guesses: Iterable[str], meaning: dict[str, Any]) -> str | None:
    for guess in guesses:
        with contextlib.suppress(Unreadable):
            if _parse(guess) == meaning:
                return guess
    return None


def _parse(text: str) -> dict[str, Any]:
    try:
        data = tomllib.loads(text, parse_float=str)  # as a float, nan would not equal itself
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"it is not valid TOML ({error})") from None
    if not isinstance(data.setdefault("hooks", []), list):
        raise Unreadable("its hooks is not a list")
    return data


def _is_own(hook: object, label: str) -> bool:
    return isinstance(hook, dict) and str(hook.get("command")).startswith(label)
