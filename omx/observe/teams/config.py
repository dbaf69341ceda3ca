"""What the host's files say about its tmux teams. None of it is proof of a living worker."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from omx.adapter.host import Adapter, is_plain_name
from omx.adapter.teams import TmuxTeams
from omx.errors import Unreadable
from omx.observe import fields
from omx.observe.records import Record, named_owner
from omx.observe.roots import Root
from omx.runtime import Runtime
from omx.system import documents, files
from omx.system.documents import Data
from omx.text import fill, shorten

TeamKey = tuple[Path, str]  # a root's state folder, and the team's name
_FROM_MODE = ("tmux_session", "session_name", "workers")  # what a mode's record can add to a config


class Member(NamedTuple):
    name: str
    pane: str | None = None
    pid: int | None = None
    launches: tuple[tuple[int, str], ...] = ()  # pid and start mark
    heartbeat: float | None = None
    request_file: Path | None = None  # where a worker with a heartbeat looks for a shutdown request


class Team(NamedTuple):
    root: Root
    name: str
    folder: Path
    data: Data
    owners: tuple[str, ...]
    members: tuple[Member, ...]
    run: str | None
    touched: float
    read_error: str | None  # with the file's name
    is_recorded: bool  # by more than a mode file that names it

    @property
    def key(self) -> TeamKey:
        return self.root.state, self.name

    @property
    def leader_pane(self) -> str | None:
        return fields.first_text(self.data, ["leader_pane_id"])

    @property
    def tmux_session(self) -> str | None:
        target = fields.first_text(self.data, ["tmux_session", "session_name"])
        return target.partition(":")[0] if target else None


def team_name(adapter: Adapter, record: Record) -> str | None:
    """The team that a mode's record names, if only through its tmux session."""
    if record.team_kind is None:
        return None
    session = fields.first_text(record.data, _FROM_MODE[:2]) or ""
    prefixes = (
        adapter.teams.tmux.session_prefixes if adapter.teams.tmux and record.team_kind == "tmux" else ()
    )
    implied = (session.partition(":")[0].removeprefix(each) for each in prefixes if session.startswith(each))
    return fields.first_text(record.data, adapter.teams.name, adapter.records.nested) or next(implied, None)


def read_teams(
    runtime: Runtime,
    adapter: Adapter,
    layout: TmuxTeams,
    root: Root,
    records: Sequence[Record],
    aliases: Mapping[str, str],
) -> Iterator[Team]:
    naming: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.active and (name := team_name(adapter, record)):
            naming[name].append(record)
    heartbeats = _heartbeats(runtime, layout, root)
    names = [*files.names(root.state / layout.folder), *heartbeats, *filter(is_plain_name, naming)]
    for name in dict.fromkeys(names):
        folder = root.state / layout.folder / name
        config, read_error = _config(layout, folder)
        stated = [record for record in naming[name] if record.team_kind == "tmux"]
        is_recorded = config is not None or name in heartbeats
        if not (is_recorded or stated):
            continue
        given = {key: each.data[key] for each in stated for key in _FROM_MODE if key in each.data}
        data = {**given, **(config or {})}
        members = {
            member.name: member for member in (*_members(layout, folder, data), *heartbeats.get(name, ()))
        }
        run = fields.first(data, ["instance_id", "created_at"])
        times = [fields.newest(data, ["created_at", "updated_at"]), *(each.touched for each in naming[name])]
        times += [member.heartbeat for member in members.values()]
        yield Team(
            root=root,
            name=name,
            folder=folder,
            data=data,
            owners=_owners(adapter, layout, data, naming[name], aliases),
            members=tuple(members.values()),
            run=None if run is None else shorten(run),
            touched=max(filter(None, times), default=0) or files.modified(folder),
            read_error=read_error,
            is_recorded=is_recorded,
        )


def _owners(
    adapter: Adapter, layout: TmuxTeams, config: Data, naming: Sequence[Record], aliases: Mapping[str, str]
) -> tuple[str, ...]:
    """The leader's session, and the sessions whose team state names the team."""
    leaders = (fields.first(config, [field]) for field in layout.owner)
    leader = next((aliases.get(each, each) for each in leaders if adapter.sessions.is_valid(each)), None)
    # A root-level record that names nobody has its session by default, which is no match for a leader's name.
    firm = (
        each for each in naming if not (leader and each.is_root_level and not named_owner(adapter, each.data))
    )
    namers = [record.owner for record in firm]
    owners = [leader] if leader and leader in namers else [*namers, leader]
    return tuple(dict.fromkeys(filter(None, owners)))


def _config(layout: TmuxTeams, folder: Path) -> tuple[Data | None, str | None]:
    """The team's config files merged, the first winning. One that is readable is enough."""
    if files.real(folder) != folder:
        return {}, f"{folder}: it is behind a symbolic link, which omx does not follow"
    found, problems = [], []
    for path in (folder / name for name in layout.configs if os.path.isdir(folder)):
        try:
            found.append(documents.read_document(path))
        except FileNotFoundError:
            continue
        except Unreadable as cause:
            problems.append(f"{path}: {cause}")
    if found:
        return {
            key: value for each in reversed(found) for key, value in each.items() if value is not None
        }, None
    return ({}, problems[0]) if problems else (None, None)


def _members(layout: TmuxTeams, folder: Path, data: Data) -> Iterator[Member]:
    for entry in fields.objects(data.get("workers")):
        if is_plain_name(name := entry.get("name")):
            member = Member(
                str(name), fields.first_text(entry, ["pane_id"]), fields.whole_number(entry.get("pid"))
            )
            if layout.launch_records:
                paths = files.matching(worker_folder(folder, member.name), layout.launch_records)
                member = member._replace(launches=tuple(_launches(map(documents.peek, paths))))
            yield member


def _launches(records: Iterator[dict[str, Any]]) -> Iterator[tuple[int, str]]:
    for record in records:
        if (pid := fields.whole_number(record.get("pid"))) and record.get("process_start_identity"):
            yield pid, shorten(record["process_start_identity"])


def _heartbeats(runtime: Runtime, layout: TmuxTeams, root: Root) -> dict[str, list[Member]]:
    found: dict[str, list[Member]] = {}
    if bridge := layout.bridge:
        for path in files.matching(root.state / bridge.folder, f"*/*{bridge.suffix}"):
            name, data = path.name.removesuffix(bridge.suffix), documents.peek(path)
            if is_plain_name(name) and is_plain_name(path.parent.name):
                beat = fields.newest(data, ["lastPollAt"]) or files.modified(path)
                request = files.expand(
                    fill(bridge.request, {"team": path.parent.name, "worker": name}), runtime.env
                )
                pid = fields.whole_number(data.get("pid"))
                member = Member(
                    name, pid=pid, heartbeat=beat, request_file=files.real(request.parent) / request.name
                )
                found.setdefault(path.parent.name, []).append(member)
    return found


def worker_folder(team_folder: Path, worker: str) -> Path:
    return team_folder / "workers" / worker


def remnants(layout: TmuxTeams, root: Root, name: str) -> list[Path]:
    """Whatever records a team in this root, with its own folder last."""
    patterns = [*layout.remnants, *([f"{layout.bridge.folder}/{{team}}"] if layout.bridge else [])]
    usable = patterns if is_plain_name(name) else []
    paths = [path for pattern in usable for path in files.matching(root.state, fill(pattern, {"team": name}))]
    folder = root.state / layout.folder / name
    return [*paths, folder] if os.path.lexists(folder) else paths
