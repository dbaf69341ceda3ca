"""Settings: flags first, then `OMXCLI_*` variables, then `config.toml`."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from omx.system.folders import config_folder as config_folder

PREFIX = "OMXCLI_"
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    format: Literal[1] = Field(1, description="The version of the settings file's format.")
    grace: Amount = Field(15, description="Seconds that all workers together get to exit when asked.")
    interrupt_wait: Amount = Field(2, description="Seconds from `C-c` until a worker's pane is closed.")
    terminate_wait: Amount = Field(5, description="Seconds from SIGTERM until SIGKILL.")
    lock_wait: Amount = Field(5, description="Seconds to wait for a lock that another process holds.")
    search_seconds: Amount = Field(2, description="Seconds that the search for roots in subfolders may take.")
    journal_days: Amount = Field(30, description="Days for which the journal keeps an operation.")
    journal_megabytes: Amount = Field(
        256, description="MiB above which a project's oldest operations go. Those of the last day stay."
    )

    _warnings: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        """A sentence about each variable or key that `load_settings` could not use."""
        return self._warnings


def load_settings() -> Settings:
    """Read the user's settings. A bad one is left out and named in `warnings`, so this never fails."""
    file = config_folder() / "config.toml"
    has_file = _may_exist(file)
    # Importing pydantic-settings takes a quarter of a whole cancel, so only who has settings pays for it.
    if not has_file and not any(name.upper().startswith(PREFIX) for name in os.environ):
        return Settings.model_construct()
    from omx.settings_sources import read_values

    values, warnings = read_values(Settings, PREFIX, file if has_file else None)
    settings = Settings.model_construct(**values)
    settings._warnings = tuple(warnings)
    return settings


def _may_exist(file: Path) -> bool:
    try:
        os.lstat(file)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # Its folder cannot be read.
        pass
    return True
