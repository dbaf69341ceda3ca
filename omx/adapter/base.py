"""The building blocks of the adapter schema."""

import re
from pathlib import PurePosixPath, PureWindowsPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field


class Table(BaseModel):
    """A TOML table. A key that omx does not know is an error, since it is usually a typo."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, regex_engine="python-re")


def _stays_inside(path: str) -> str:
    if PureWindowsPath(path).anchor or ".." in PurePosixPath(path).parts or not PurePosixPath(path).parts:
        raise ValueError("must be a relative path without '..'")
    return path


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"is not a regular expression ({error})") from None
    return pattern


Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")]
Inside = Annotated[str, AfterValidator(_stays_inside)]
Regex = Annotated[str, AfterValidator(_compiles)]
Fields = tuple[str, ...]  # alternatives, of which the first with a value counts; `a.b` reaches into an object
Values = dict[str, str | bool | int]
