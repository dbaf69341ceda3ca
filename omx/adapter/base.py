"""The building blocks of the adapter schema."""

import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from omx.text import PLACEHOLDER


class Table(BaseModel):
    """A TOML table. A key that omx does not know is an error, since it is usually a typo."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, regex_engine="python-re")


def _stays_inside(path: str) -> str:
    if PureWindowsPath(path).anchor or ".." in PurePosixPath(path).parts or not PurePosixPath(path).parts:
        raise ValueError("must be a relative path without '..'")
    if path.startswith(("~", "$")):
        raise ValueError("must be a relative path, in which '~' and variables mean nothing")
    return path


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    return pattern


def placeholders(*known: str) -> AfterValidator:
    """For text in which only these `{names}` are filled in."""

    def check(text: str) -> str:
        if unknown := [name for name in PLACEHOLDER.findall(text) if name not in known]:
            raise ValueError(
                f"has {{{unknown[0]}}}, but can only use {', '.join(f'{{{name}}}' for name in known)}"
            )
        return text

    return AfterValidator(check)


Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]
Inside = Annotated[str, AfterValidator(_stays_inside)]
Regex = Annotated[str, AfterValidator(_compiles)]
Fields = tuple[str, ...]  # alternatives, of which the first with a value counts; `a.b` reaches into an object
Values = dict[str, str | bool | int]
