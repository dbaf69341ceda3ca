"""Spares a command the import of pydantic for options that need no conversion.

typer parses the command line, and then passes each value through pydantic, even an absent one or plain text.
That import is half of the time of an empty typer command. Numbers, paths and choices still go that way.
If a later typer stops asking `get_runtime_param`, omx works as before and only starts more slowly.
"""

from typing import Any


class _TextAsGiven:
    """Stands in for typer's converter of one parameter, and calls that only where it has work to do."""

    def __init__(self, parameter: Any) -> None:
        self._get_converter = parameter.get_runtime_param

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        if value is None:
            return None
        described = param.type_descriptor
        if described.parameter_info.parser is None:
            if described.validation_annotation is str and isinstance(value, str):
                return value
            if described.validation_annotation == list[str] and isinstance(value, list | tuple):
                return list(value)
        return self._get_converter().coerce(value, param=param, ctx=ctx)


def pass_text_as_given(command: Any) -> None:
    """Apply this to a command's parameters, and to those of its subcommands."""
    for parameter in command.params:
        if hasattr(parameter, "get_runtime_param"):
            converter = _TextAsGiven(parameter)
            parameter.get_runtime_param = lambda converter=converter: converter
    for subcommand in getattr(command, "commands", {}).values():
        pass_text_as_given(subcommand)
