"""A temporary workspace with made-up state, for the demo and for trying an adapter."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omx.adapter.host import Adapter
from omx.adapter.loading import Adapters
from omx.adapter.modes import Mode
from omx.commands.options import Options
from omx.system import files
from omx.text import timestamp


@dataclass(frozen=True)
class Sample:
    adapter: Adapter
    folder: Path
    options: Options

    @property
    def project(self) -> Path:
        return self.folder / "project"

    @property
    def state(self) -> Path:
        return self.project / self.adapter.roots.folder / (self.adapter.roots.state or "")

    def start(self, mode: Mode, session: str, facts: Mapping[str, object]) -> Path:
        """Write an active record, with the adapter's own names for its fields."""
        adapter, form = self.adapter, self.adapter.records
        folder = adapter.sessions.folder_of(self.state, session)
        now = timestamp(self.options.clock.now())
        names = {"phase": form.phase, "task": form.task}
        data: dict[str, object] = {"active": True}
        data |= dict.fromkeys(form.owner[:1], session) | dict.fromkeys(form.timestamps[-1:], now)
        data |= {"started_at": now} | {
            name: value for key, value in facts.items() for name in names.get(key, [key])[:1]
        }
        return self.write(folder / adapter.file_of(mode.name), data, form.format)

    def write(self, path: Path, data: Mapping[str, object], format: str = "json") -> Path:
        if format == "json":
            text = json.dumps(_nested(data), indent=2)
        else:
            head = "".join(f"{key}: {value}\n" for key, value in data.items() if key != "body")
            text = f"---\n{head}---\n\n{data.get('body', '')}\n"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def contents(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self.project.rglob("*") if path.is_file()}


@contextlib.contextmanager
def sample_project(adapter: Adapter, adapters: Adapters, options: Options) -> Iterator[Sample]:
    """It has a home, a journal and a tmux server of its own, so nothing of the user's is read or changed."""
    with tempfile.TemporaryDirectory(prefix="omx-") as name:
        folder = files.real(name)
        (folder / "project" / ".git").mkdir(parents=True)  # marks the project's top
        env = {
            "HOME": str(folder / "home"),
            "TMUX_TMPDIR": str(folder),
            "PATH": os.environ.get("PATH", os.defpath),
        }
        yield Sample(adapter, folder, options._replace(env=env, adapters=adapters, state_folder=folder))


def _nested(flat: Mapping[str, object]) -> dict[str, object]:
    """`{"a.b": 1}` as `{"a": {"b": 1}}`."""
    data: dict[str, Any] = {}
    for name, value in flat.items():
        *outer, key = name.split(".")
        holder = data
        for part in outer:
            holder = holder.setdefault(part, {})
        holder[key] = value
    return data
