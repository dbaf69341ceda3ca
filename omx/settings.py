"""Settings: flags first, then `OMXCLI_*` variables, then `config.toml`."""

from pathlib import Path
from typing import Annotated, Literal

import platformdirs
from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from omx.errors import UsageError
from omx.system.documents import read_toml

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OMXCLI_", env_ignore_empty=True, frozen=True)

    format: Literal[1] = Field(1, description="The version of the settings file's format.")
    grace: Amount = Field(15, description="Seconds that all workers together get to exit when asked.")
    interrupt_wait: Amount = Field(2, description="Seconds from `C-c` until a worker's pane is closed.")
    terminate_wait: Amount = Field(5, description="Seconds from SIGTERM until SIGKILL.")
    lock_wait: Amount = Field(5, description="Seconds to wait for a lock that another process holds.")
    search_seconds: Amount = Field(2, description="Seconds that the search for roots in subfolders may take.")
    journal_days: Amount = Field(30, description="Days for which the journal keeps an operation.")
    journal_megabytes: Amount = Field(256, description="MiB above which the oldest operations are dropped.")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings  # the file's values arrive as arguments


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
    try:
        return Settings(**stored)
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        in_file = name in stored and repr(stored[name]) == repr(first["input"])
        source = f"{file}: {name}" if in_file else f"OMXCLI_{name.upper()}"
        raise UsageError(f"{source}: {first['msg']}, not {first['input']!r}.") from None
