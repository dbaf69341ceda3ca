"""Teams that the client runs itself, as the plugin's state and the client's own files show them."""

import os
from pathlib import Path
from typing import NamedTuple

from omx.adapter.host import is_plain_name
from omx.adapter.teams import NativeTeams
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.roots import HostRoots
from omx.observe.teams.config import team_name
from omx.runtime import Runtime
from omx.system import documents, files, processes
from omx.system.documents import Data
from omx.text import fill, shorten


class NativeTeam(NamedTuple):
    name: str
    members: tuple[str, ...]  # by the plugin's state
    size: int
    config: Path | None = None
    listed: tuple[str, ...] = ()  # by the client
    lead_exited: bool = False
    folders: tuple[Path, ...] = ()


def read_native_team(
    runtime: Runtime, host_roots: HostRoots, layout: NativeTeams, record: Record
) -> NativeTeam:
    adapter = host_roots.adapter
    name = team_name(adapter, record)
    members = _names(layout, fields.first(record.data, layout.members, adapter.records.nested))
    size = fields.whole_number(fields.first(record.data, layout.size, adapter.records.nested)) or 0
    implicit = fill(layout.implicit_name, {"session_prefix": record.owner[:8]}) if record.owner else None
    configs, tasks = (files.real(files.expand(path, runtime.env)) for path in (layout.configs, layout.tasks))
    for folder in (str(each) for each in (name, implicit) if is_plain_name(each)):
        config = configs / folder / "config.json"
        if (data := documents.peek(config)) and _is_ours(host_roots, record, data, is_named=folder == name):
            lead = fields.whole_number(fields.first(data, ["leadProcess.pid", "leadProcess"]))
            return NativeTeam(
                name=shorten(name or folder),
                members=members,
                size=size,
                config=config,
                listed=_names(layout, data.get("members"), data.get("leadAgentId")),
                lead_exited=lead is not None and not processes.is_running(lead),
                folders=tuple(path for path in (tasks / folder, config.parent) if os.path.lexists(path)),
            )
    return NativeTeam(shorten(name or "unnamed"), members, size)


def _is_ours(host_roots: HostRoots, record: Record, config: Data, *, is_named: bool) -> bool:
    """The client's folder serves every project, so a team of the same name may be another's."""
    lead = config.get("leadSessionId")
    if lead and lead == record.owner:
        return True
    places = [files.absolute(member.get("cwd")) for member in fields.objects(config.get("members"))]
    return is_named and (not any(places) or any(map(host_roots.project.holds, places)))


def _names(layout: NativeTeams, members: object, lead_id: object = None) -> tuple[str, ...]:
    def is_lead(member: Data) -> bool:
        roles = (member.get(key) for key in ("name", "agentType", "tmuxPaneId"))
        return any(role in layout.lead_names for role in roles) or bool(
            lead_id and member.get("agentId") == lead_id
        )

    return tuple(
        shorten(each["name"]) for each in fields.objects(members) if each.get("name") and not is_lead(each)
    )
