"""Reads settings from variables and a TOML file with pydantic-settings, leaving out each bad one."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import create_model
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    TomlConfigSettingsSource,
)

from omx.errors import OmxError
from omx.schema import Invalid
from omx.system.documents import read_toml
from omx.text import shorten


def read_values(
    names: Sequence[str], check: Callable[[str, object], object], prefix: str, file: Path | None
) -> tuple[dict[str, Any], list[str]]:
    """Return the values that are set and valid, and a sentence about each thing that is not."""
    warnings: list[str] = []

    def is_valid(name: str, value: object, source: str) -> bool:
        try:
            check(name, value)
        except Invalid as error:
            warnings.append(f"{source} was ignored: {error.cause}.")
            return False
        return True

    class Variables(EnvSettingsSource):
        def __call__(self) -> dict[str, Any]:
            values = super().__call__()
            for variable, value in os.environ.items():
                name = variable[len(prefix) :].lower()
                if value and variable.upper().startswith(prefix) and not is_valid(name, value, variable):
                    values.pop(name, None)
            return values

    class File(TomlConfigSettingsSource):
        def _read_files(self, *arguments: Any, **options: Any) -> dict[str, Any]:
            """Read as omx reads any TOML file: with a BOM or without, and naming what is wrong."""
            try:
                values = read_toml(file) if file else {}
            except OmxError as error:
                warnings.append(f"The settings file was ignored: {error}.")
                return {}
            pairs = values.items()
            return {key: value for key, value in pairs if is_valid(key, value, f"{shorten(key)} in {file}")}

    class Sources(BaseSettings):
        model_config = SettingsConfigDict(env_prefix=prefix, env_ignore_empty=True)

        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *usual: Any, **named: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return Variables(settings_cls), File(settings_cls)

    fields: dict[str, Any] = dict.fromkeys(names, (object, None))
    stored = create_model("Settings", __base__=Sources, **fields)
    return stored().model_dump(exclude_unset=True), warnings
