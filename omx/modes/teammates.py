"""Describes teammates that run inside a client. Only their lead can stop them, so omx just reports."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from omx.adapter import fields
from omx.adapter.host import Adapter
from omx.modes.strategy import Ending
from omx.project.records import Record
from omx.project.targets import Context, Target
from omx.project.teams import team_name
from omx.results.cancel import TeamReport
from omx.system.visibility import Liveness
from omx.text import count, shorten, some_of, unique


class Teammates(NamedTuple):
    """Describes a team whose members run inside a client."""

    name: str
    members: tuple[str, ...]  # by the plugin's state
    size: int
    config: Path | None = None  # the client's own record of it
    listed: tuple[str, ...] = ()  # by the client
    lead: Liveness = "hidden"
    folders: tuple[Path, ...] = ()  # the client's, which go in a reset once the lead has exited


def add_teammates(ending: Ending, context: Context, team: Teammates) -> None:
    """Say what is known about the members. omx itself sends them nothing."""
    request = context.request
    signaled = unique([*request.responded, *request.unresponsive])
    members = unique([*team.members, *team.listed, *signaled])
    responded = [name for name in signaled if name not in request.unresponsive]
    unconfirmed = [name for name in members if name not in responded]
    if team.size > len(members):
        unconfirmed.append(count(team.size - len(members), "unnamed member"))
    report = TeamReport(context.adapter.name, team.name, "native", signaled, state_cleared=False)
    report.members, report.responded, report.unresponsive = members, responded, unique(request.unresponsive)
    report.manual_cleanup = report.unconfirmed = bool(unconfirmed)
    ending.natives.append(report)
    if unconfirmed:
        where = "the lead's conversation" + (f" (see {team.config})" if team.config else "")
        line = f"No shutdown is confirmed for {some_of(unconfirmed)} of team {team.name}."
        ending.manual.append(f"{line} Stop them from {where}.")
    running = [name for name in team.listed if name not in responded]
    if running and team.lead != "gone":
        lead = "a living lead" if team.lead == "alive" else "a lead that omx cannot see from here"
        ending.errors.append(f"The client still lists {some_of(running)} in team {team.name}, under {lead}.")


def teams_without_workers(context: Context, target: Target, records: Sequence[Record]) -> list[Teammates]:
    """Find the teams whose tmux mode's record lists members, although no worker of theirs was found.

    A model writes such a record for teammates that run inside its client.
    """
    adapter = context.adapter
    with_workers: set[str | None] = {run.name for run in target.teams if run.processes}
    with_workers.update(team.name for team in context.snapshot.teams if team.has_tmux_record)
    teams = []
    for record in records:
        name = team_name(adapter, record)
        has_workers = name in with_workers if name else bool(with_workers)
        if record.team_kind == "tmux" and record.active and not has_workers:
            teammates = _as_recorded(adapter, record)
            if teammates.members or teammates.size:
                teams.append(teammates)
    return teams


def _as_recorded(adapter: Adapter, record: Record) -> Teammates:
    listed = fields.objects(fields.first(record.data, adapter.teams.members, adapter.records.nested))
    members = tuple(shorten(member["name"]) for member in listed if member.get("name"))
    size = fields.whole_number(fields.first(record.data, adapter.teams.size, adapter.records.nested))
    return Teammates(shorten(team_name(adapter, record) or "unnamed"), members, size or 0)
