"""Spares a command the import of pydantic for options that need no conversion.

typer parses the command line, and then passes each value through pydantic, even an absent one or plain text.
That import is half of the time of an empty typer command. Numbers, paths and choices still go that way.
With a typer that has no `get_runtime_param`, omx works the same and only starts more slowly.
"""

from collections.abc import Callable
from typing import Any

from typer.core import TyperArgument, TyperOption


class _TextAsGiven:
    """Stands in for typer's converter of a parameter, and builds that only where it has work to do."""

    def __init__(self, get_converter: Callable[[Any], Any]) -> None:
        self._get_converter = get_converter

    def __call__(self) -> "_TextAsGiven":
        return self

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return None
        described = param.type_descriptor
        if described.parameter_info.parser is None:
            if described.validation_annotation is str and isinstance(value, str):
                return value
            if described.validation_annotation == list[str] and isinstance(value, list | tuple):
                return list(value)
        return self._get_converter(param).coerce(value, param=param, ctx=ctx)


def pass_text_as_given() -> None:
    """Change how typer converts values, for the rest of this process."""
    for kind in (TyperArgument, TyperOption):
        original = getattr(kind, "get_runtime_param", None)
        if original is not None and not isinstance(original, _TextAsGiven):
            setattr(kind, "get_runtime_param", _TextAsGiven(original))  # noqa: B010 (mypy refuses the plain form)
