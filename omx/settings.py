"""Defines the settings. A flag outranks an `OMXCLI_*` variable, which outranks `config.toml`."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from omx.system.amounts import number_in, seconds_in
from omx.system.folders import config_folder as config_folder
from omx.system.tables import After, Rules, Table

PREFIX = "OMXCLI_"


def _amount(meaning: str) -> Rules:
    return Rules(ge=0, allow_inf_nan=False, description=meaning)


def _read_by(parse: Callable[[object], object]) -> After:
    """Keep a value as it was written, once this function has accepted it."""

    def check(value: object) -> object:
        if value is not None:
            parse(value)
        return value

    return After(check)


class Settings(Table):
    """Holds the settings. `Settings(grace=5)` checks its values, and reads no variable and no file."""

    format: Annotated[Literal[1], Rules(description="The version of the settings file's format.")] = 1
    grace: Annotated[float, _amount("Seconds that all workers together get to exit when asked.")] = 15
    interrupt_wait: Annotated[float, _amount("Seconds from `C-c` until a worker's pane is closed.")] = 2
    terminate_wait: Annotated[float, _amount("Seconds from SIGTERM until SIGKILL.")] = 5
    lock_wait: Annotated[float, _amount("Seconds to wait for a lock that another process holds.")] = 5
    search_seconds: Annotated[float, _amount("Seconds that the search for roots in subfolders may take.")] = 2
    journal_days: Annotated[float, _amount("Days for which the journal keeps an operation.")] = 30
    journal_megabytes: Annotated[
        float, _amount("MiB above which a project's oldest operations go. Those of the last day stay.")
    ] = 256
    max_time: Annotated[
        object, Rules(description='The limit of `omx watch` on time, such as "2h".'), _read_by(seconds_in)
    ] = None
    max_calls: Annotated[object, Rules(description="Its limit on model calls."), _read_by(number_in)] = None
    max_tokens: Annotated[
        object, Rules(description='Its limit on tokens, such as "5M".'), _read_by(number_in)
    ] = None

    def __init__(self, **given: Any) -> None:
        if given:
            super().__init__(**self.validate(given).given_keys())

    @property
    def warnings(self) -> tuple[str, ...]:
        """Return a sentence about each variable or key that `load_settings` could not use."""
        return tuple(vars(self).get("_warnings", ()))

    def replace(self, **changes: Any) -> Self:
        return super().replace(**{"_warnings": self.warnings} | changes)


def load_settings() -> Settings:
    """Read the user's settings. A bad one is left out and named in `warnings`, so this never fails."""
    file = config_folder() / "config.toml"
    has_file = _may_exist(file)
    # Importing pydantic-settings takes longer than a whole cancel, so only who has settings pays for it.
    if not has_file and not any(name.upper().startswith(PREFIX) for name in os.environ):
        return Settings()
    from omx.settings_sources import read_values

    values, warnings = read_values(Settings, PREFIX, file if has_file else None)
    return Settings().replace(**values, _warnings=warnings)


def _may_exist(file: Path) -> bool:
    try:
        os.lstat(file)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # Its folder cannot be read.
        pass
    return True
