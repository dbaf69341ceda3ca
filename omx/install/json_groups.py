"""Settings of the form `{"hooks": {EVENT: [{"matcher": ..., "hooks": [{"command": ...}]}]}}`.

`made` holds the containers that omx added. Only those are removed once they are empty.
"""

from collections.abc import Iterator
from typing import Any

from omx.errors import Unreadable
from omx.install import json_splice
from omx.install.hook_command import Entry
from omx.system.documents import parse_json

_BLANK = "{}\n"


def installed(text: str, label: str) -> list[str]:
    return [command for _, _, _, command in _own(text, label)]


def add(text: str, entry: Entry, made: set[str]) -> str:
    if not text.strip():
        text += _BLANK
        made.add("/")
    if "hooks" not in _parse(text):
        text = json_splice.append(text, [], {}, "hooks")
        made.add("/hooks")
    if entry.event not in _events(text):
        text = json_splice.append(text, ["hooks"], [], entry.event)
        made.add(f"/hooks/{entry.event}")
    if not isinstance(_events(text)[entry.event], list):
        raise Unreadable(f"its hooks.{entry.event} is not a list")
    matcher = {"matcher": entry.matcher} if entry.matcher else {}
    handler = {"type": "command", "command": entry.command, "timeout": entry.timeout}
    return json_splice.append(text, ["hooks", entry.event], matcher | {"hooks": [handler]})


def remove(text: str, label: str, made: set[str]) -> str:
    for event, group, handler, _ in reversed(list(_own(text, label))):
        is_alone = len(_events(text)[event][group]["hooks"]) == 1
        text = json_splice.remove(text, ["hooks", event, group, *(() if is_alone else ("hooks", handler))])
    for event, groups in _events(text).items():
        if groups == [] and f"/hooks/{event}" in made:
            text = json_splice.remove(text, ["hooks", event])
    if "/hooks" in made and _parse(text).get("hooks") == {}:
        text = json_splice.remove(text, ["hooks"])
    return text.removesuffix(_BLANK) if "/" in made and not _parse(text) else text


def _parse(text: str) -> dict[str, Any]:
    return parse_json(text.encode()) if text.strip() else {}


def _events(text: str) -> dict[str, Any]:
    events = _parse(text).get("hooks", {})
    if not isinstance(events, dict):
        raise Unreadable("its hooks is not an object")
    return events


def _objects(value: object) -> list[tuple[int, dict[str, Any]]]:
    listed = value if isinstance(value, list) else []
    return [(index, each) for index, each in enumerate(listed) if isinstance(each, dict)]


def _own(text: str, label: str) -> Iterator[tuple[str, int, int, str]]:
    for event, groups in _events(text).items():
        for group_index, group in _objects(groups):
            for index, handler in _objects(group.get("hooks")):
                if (command := str(handler.get("command"))).startswith(label):
                    yield event, group_index, index, command
