"""Finding and loading adapters: the bundled ones and the user's, never a project's."""

from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from omx.adapter.host import Adapter
from omx.bundled import bundled
from omx.errors import OmxError, UsageError
from omx.system.documents import read_toml

_IN_TOML_TERMS = {
    "extra_forbidden": "unknown key",
    "tuple_type": "must be a list",
    "model_type": "must be a table",
}


def load_adapter(path: Path) -> Adapter:
    """Raises OmxError naming the file and each wrong field."""
    try:
        return Adapter.model_validate(read_toml(path))
    except UsageError as error:
        raise OmxError(str(error)) from None
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            if fault["type"] == "too_short" and error.error_count() > 1:
                continue  # only a consequence: the entries with faults were not counted
            field = ".".join(map(str, fault["loc"]))
            message = _IN_TOML_TERMS.get(fault["type"], fault["msg"])
            faults.append(f"{field}{': ' if field else ''}{message.removeprefix('Value error, ')}")
        raise OmxError(f"{path}: {'; '.join(faults)}") from None


class Adapters:
    """The hosts that omx knows. Each is loaded when first asked for; a user's file replaces a bundled one."""

    def __init__(self, user_folder: Path) -> None:
        self.bundled = _adapter_files(bundled("adapters"))
        self.files = self.bundled | _adapter_files(user_folder)
        self.problems: dict[str, str] = {}
        self._loaded: dict[str, Adapter] = {}

    def get(self, name: str) -> Adapter:
        if name not in self.files:
            raise UsageError(f"There is no host {name!r}. The hosts are: {', '.join(self.files)}.")
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def add(self, adapter: Adapter, path: Path) -> None:
        self.files[adapter.name], self._loaded[adapter.name] = path, adapter

    @cached_property
    def all(self) -> list[Adapter]:
        """Every adapter that loads. What is wrong with the rest is in `problems`."""
        found = []
        for name in self.files:
            try:
                found.append(self.get(name))
            except OmxError as error:
                self.problems[name] = str(error)
        return found

    def _load(self, name: str) -> Adapter:
        path = self.files[name]
        try:
            adapter = load_adapter(path)
            if adapter.name != name:
                raise OmxError(f"{path}: name: must be {name!r}, like the file")
        except OmxError as error:
            if self.bundled.get(name, path) == path:
                raise
            self.problems[name] = f"{error} (the bundled adapter is used instead)"
            self.files[name] = self.bundled[name]
            return self._load(name)
        return adapter


def _adapter_files(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("[!.]*.toml"))}
