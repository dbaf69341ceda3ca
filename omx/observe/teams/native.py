"""Reads a team that the client runs itself, from the plugin's state and the client's own files."""

import os
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from omx.adapter.host import is_plain_name
from omx.adapter.teams import NativeTeams
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.roots import HostRoots
from omx.observe.teams.config import team_name
from omx.runtime import Runtime
from omx.system import documents, files, visibility
from omx.system.documents import Data
from omx.text import fill, shorten


class NativeTeam(NamedTuple):
    name: str
    members: tuple[str, ...]  # by the plugin's state
    size: int
    config: Path | None = None
    listed: tuple[str, ...] = ()  # by the client
    lead: visibility.Liveness = "hidden"
    folders: tuple[Path, ...] = ()

    @property
    def lead_exited(self) -> bool:
        return self.lead == "gone"


def read_native_team(
    runtime: Runtime, host_roots: HostRoots, layout: NativeTeams, record: Record
) -> NativeTeam:
    adapter = host_roots.adapter
    name = team_name(adapter, record)
    members = _teammates(layout, fields.first(record.data, layout.members, adapter.records.nested))
    size = fields.whole_number(fields.first(record.data, layout.size, adapter.records.nested)) or 0
    folders = [name] if name else []
    if record.owner:
        folders.append(fill(layout.implicit_name, {"session_prefix": record.owner[:8]}))
    configs = files.real(files.expand(layout.configs, runtime.env))
    tasks = files.real(files.expand(layout.tasks, runtime.env))
    for folder in filter(is_plain_name, folders):
        path = configs / folder / layout.config_file
        config = documents.peek(path)
        if config and _is_ours(host_roots, record, config, is_named=folder == name):
            return NativeTeam(
                name=shorten(name or folder),
                members=members,
                size=size,
                config=path,
                listed=_teammates(layout, config.get("members"), config.get("leadAgentId")),
                lead=_lead_liveness(config, path),
                folders=tuple(filter(os.path.lexists, [tasks / folder, configs / folder])),
            )
    return NativeTeam(shorten(name or "unnamed"), members, size)


def _lead_liveness(config: Data, path: Path) -> visibility.Liveness:
    pid = fields.whole_number(fields.first(config, ["leadProcess.pid", "leadProcess"]))
    if pid is None:
        return "hidden"
    pid_space = fields.first_text(config, ["leadProcess.pidSpace"]) or ""
    machine, separator, _ = pid_space.partition("#")
    # Every machine's first PID namespace has the same number, so there only the name tells them apart.
    if separator and machine != socket.gethostname() and not visibility.is_in_private_pid_namespace():
        return "hidden"
    # The start time is known to be in clock ticks only on Linux. Elsewhere a living pid has to do.
    mark = fields.whole_number(fields.first(config, ["leadProcess.procStart"]))
    return visibility.liveness(
        pid, mark if sys.platform == "linux" else None, record=path, pid_space=pid_space
    )


def _is_ours(host_roots: HostRoots, record: Record, config: Data, *, is_named: bool) -> bool:
    """The client's folder serves every project, so a team of the same name may be another's."""
    if record.owner and config.get("leadSessionId") == record.owner:
        return True
    places = [files.absolute(member.get("cwd")) for member in fields.objects(config.get("members"))]
    return is_named and (not any(places) or any(map(host_roots.project.holds, places)))


def _teammates(layout: NativeTeams, members: object, lead_id: object = None) -> tuple[str, ...]:
    """Return the members' names, without the lead's."""
    names = []
    for member in fields.objects(members):
        is_lead = any(member.get(key) in layout.lead_names for key in ("name", "agentType", "tmuxPaneId"))
        if member.get("name") and not is_lead and not (lead_id and member.get("agentId") == lead_id):
            names.append(shorten(member["name"]))
    return tuple(names)
