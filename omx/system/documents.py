"""The formats that state, adapters and settings are written in."""

import json
import sys
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from omx.errors import Unreadable, UsageError
from omx.system import files

Data = Mapping[str, Any]


def parse_json(raw: bytes) -> dict[str, Any]:
    if not raw.strip():
        raise Unreadable("it is empty")
    try:
        data = json.loads(raw, parse_float=_finite, parse_constant=lambda _: None)
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    except MemoryError:
        raise Unreadable("it needs more memory than there is") from None
    except ValueError as error:
        raise Unreadable(f"it is not valid JSON ({error})") from None
    if not isinstance(data, dict):
        raise Unreadable("it is not a JSON object")
    return data


def _finite(literal: str) -> float:
    """`1e999` is JSON, but the `Infinity` that Python would write back is not."""
    return max(-sys.float_info.max, min(float(literal), sys.float_info.max))


def dump_json(data: Data, indent: int | None = 2) -> bytes:
    """JSON as JavaScript's `JSON.stringify` lays it out."""
    try:
        text = json.dumps(data, indent=indent, ensure_ascii=False, separators=(",", ": " if indent else ":"))
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    return text.encode(errors="backslashreplace")  # half an emoji, from a cut prompt, stays an escape


def parse_front_matter(raw: bytes) -> dict[str, Any]:
    """The `key: value` lines of the first block, and the text after it as `body`.

    The values are not escaped, so this is not YAML.
    """
    data: dict[str, Any] = {}
    lines = iter(raw.decode("utf-8-sig", errors="replace").splitlines())
    if "---" in map(str.strip, lines):
        for line in lines:
            if line.strip() == "---":
                break
            key, _, value = (part.strip() for part in line.partition(":"))
            if value not in ("", "null"):
                data[key] = {"true": True, "false": False}.get(
                    value, value.removeprefix('"').removesuffix('"')
                )
    return data | {"body": "\n".join(lines).strip()}


FORMATS: dict[str, Callable[[bytes], dict[str, Any]]] = {
    "json": parse_json,
    "front-matter": parse_front_matter,
}


def read_document(path: Path, format: str = "json") -> dict[str, Any]:
    """Raises FileNotFoundError for a missing file, and Unreadable for every other failure."""
    try:
        return FORMATS[format](files.read(path))
    except FileNotFoundError:
        raise
    except OSError as error:
        raise Unreadable(error.strerror or str(error)) from None


def peek(path: Path) -> dict[str, Any]:
    """A JSON file that only adds detail: empty if it is missing or broken."""
    try:
        return read_document(path)
    except (FileNotFoundError, Unreadable):
        return {}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(files.read(path).decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: it is not UTF-8, which TOML requires") from None
    except (ValueError, RecursionError, Unreadable) as error:
        raise UsageError(f"{path}: {error}") from None
