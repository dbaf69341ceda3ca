"""Reading fields from state that a model may have written by hand."""

import contextlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from omx.system.documents import Data


def first(data: Data, names: Iterable[str], nested: str | None = None) -> Any:
    """The first of these fields that has a value: at the top, or else inside the object `nested`."""
    for holder in (data, data.get(nested)) if nested else (data,):
        for name in names:
            value: Any = holder
            for key in name.split("."):
                value = value.get(key) if isinstance(value, dict) else None
            if value is not None and value != "":
                return value
    return None


def first_text(data: Data, names: Iterable[str], nested: str | None = None) -> str | None:
    value = first(data, names, nested)
    return value if isinstance(value, str) else None


def truthy(value: object) -> bool:
    """What JavaScript, and so the host, takes for true. That includes the string "false"."""
    return isinstance(value, list | dict) or bool(value)


def flag(value: object) -> bool | None:
    """A yes or a no in any usual spelling, or None if the field says nothing."""
    if value is None:
        return None
    if isinstance(value, str):
        return value.strip().lower() not in ("false", "no", "0")
    return truthy(value)


def whole_number(value: object) -> int | None:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 20:
        return int(value)
    return value if isinstance(value, int) and not isinstance(value, bool) and value >= 0 else None


def objects(value: object) -> list[dict[str, Any]]:
    """A list of named things. A bare name stands for `{"name": name}`."""
    items = value if isinstance(value, list) else []
    return [
        {"name": item} if isinstance(item, str) else item for item in items if isinstance(item, str | dict)
    ]


def matches(data: Data, wanted: Mapping[str, object]) -> bool:
    return all(first(data, [name]) == value for name, value in wanted.items())


def moment(value: object) -> float | None:
    """A timestamp as epoch seconds: from ISO 8601, or from epoch seconds or milliseconds."""
    with contextlib.suppress(ValueError, OverflowError):
        if isinstance(value, str):
            parsed = datetime.fromisoformat(value.strip())
            return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
        if isinstance(value, int | float) and 1e8 < value < 1e14:
            return value / 1000 if value > 1e11 else float(value)
    return None


def newest(data: Data, names: Iterable[str], nested: str | None = None) -> float | None:
    moments = (moment(first(data, [name], nested)) for name in names)
    return max((value for value in moments if value is not None), default=None)
