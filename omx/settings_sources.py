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

    def fault_of(name: str, value: object) -> str | None:
        try:
            check(name, value)
        except Invalid as error:
            return error.cause
        return None

    class Variables(EnvSettingsSource):
        def __call__(self) -> dict[str, Any]:
            values = super().__call__()
            for variable, value in os.environ.items():
                if value and variable.upper().startswith(prefix):
                    name = variable[len(prefix) :].lower()
                    if cause := fault_of(name, value):
                        warnings.append(f"{variable} was ignored: {cause}.")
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
            for name, value in list(values.items()):
                if cause := fault_of(name, value):
                    warnings.append(f"{shorten(name)} in {file} was ignored: {cause}.")
                    del values[name]
            return values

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
