"""Settings: flags first, then `OMXCLI_*` variables, then `config.toml`."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from omx.errors import UsageError
from omx.system.documents import read_toml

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
    journal_megabytes: Amount = Field(256, description="MiB above which the oldest operations are dropped.")


def config_folder() -> Path:
    return platformdirs.user_config_path("omx-cli", appauthor=False)


def state_folder() -> Path:
    return platformdirs.user_state_path("omx-cli", appauthor=False)


def load_settings() -> Settings:
    file = config_folder() / "config.toml"
    stored = read_toml(file) if file.exists() else {}
    if unknown := sorted(stored.keys() - Settings.model_fields.keys()):
        valid = ", ".join(Settings.model_fields)
        raise UsageError(f"{file}: there is no setting {unknown[0]!r}. The settings are: {valid}.")
    variables = _from_environment()
    try:
        return (
            Settings.model_validate(stored | variables) if stored or variables else Settings.model_construct()
        )
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        source = f"{PREFIX}{name.upper()}" if name in variables else f"{file}: {name}"
        raise UsageError(f"{source}: {first['msg']}, not {first['input']!r}.") from None


def _from_environment() -> dict[str, Any]:
    # Importing pydantic-settings takes a quarter of a whole cancel, so only a variable pays for it.
    if not any(name.upper().startswith(PREFIX) for name in os.environ):
        return {}
    from pydantic_settings import BaseSettings, EnvSettingsSource

    class Variables(Settings, BaseSettings):  # type: ignore[misc]
        pass

    return EnvSettingsSource(Variables, env_prefix=PREFIX, env_ignore_empty=True)()
