"""Defines the types that the tables of an adapter are built from."""

import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated

from omx.system.tables import After, Before, Rules
from omx.system.tables import Table as Table
from omx.text import PLACEHOLDER


def _stays_inside(path: str) -> str:
    if PureWindowsPath(path).anchor or ".." in PurePosixPath(path).parts or not PurePosixPath(path).parts:
        raise ValueError("must be a relative path without '..'")
    if path.startswith(("~", "$")):
        raise ValueError("must be a relative path, in which '~' and variables mean nothing")
    if any("**" in part and part != "**" for part in PurePosixPath(path).parts):
        raise ValueError("can have '**' only as a whole part of the path")
    return path


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    return pattern


def _is_mode_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise ValueError("must be made of lower-case letters, digits, '-' and '_'")
    return name


def _with_dotted_keys(table: object) -> object:
    """Turn nested tables into dotted keys, so that `a.b = 1` means the same as `"a.b" = 1`."""
    if not isinstance(table, dict):
        return table
    flat = {}
    for key, value in table.items():
        inner = _with_dotted_keys(value)
        if isinstance(inner, dict):
            for inner_key, inner_value in inner.items():
                flat[f"{key}.{inner_key}"] = inner_value
        else:
            flat[key] = value
    return flat


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def placeholders(*known: str) -> After:
    """Return a check that a text uses no other `{names}` than these."""

    def check(text: str) -> str:
        for name in PLACEHOLDER.findall(text):
            if name not in known:
                allowed = ", ".join("{" + word + "}" for word in known)
                raise ValueError(f"has {{{name}}}, but can only use {allowed}")
        return text

    return After(check)


ONE_OR_MORE = Before(_as_list)  # lets one string stand for a list of it

Name = Annotated[str, Rules(pattern=r"^[a-z0-9][a-z0-9-]*$")]
ModeName = Annotated[str, After(_is_mode_name)]
Inside = Annotated[str, After(_stays_inside)]
Regex = Annotated[str, After(_compiles)]
# Alternatives, of which the first with a value counts. `a.b` reaches into an object.
Fields = Annotated[tuple[str, ...], ONE_OR_MORE]
Value = str | bool | int
Values = Annotated[dict[str, Value], Before(_with_dotted_keys)]
# The value that each field has to have, or a list of which it has to have one.
Conditions = Annotated[dict[str, Value | tuple[Value, ...]], Before(_with_dotted_keys)]
