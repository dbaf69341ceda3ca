"""Words what the report says about a mode that has ended."""

from collections.abc import Sequence

from omx.adapter.host import Adapter
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.teams.config import team_name
from omx.plan.context import Context
from omx.plan.targets import Target
from omx.plan.teammates import has_unconfirmed_members
from omx.text import PLACEHOLDER, fill, shorten


def message(context: Context, target: Target, records: Sequence[Record]) -> str:
    mode = context.adapter.mode_named.get(target.name)
    if mode is None:
        return f"Removed {target.name} state."
    if has_unconfirmed_members(context, target, records):
        return "Team state cleared."
    if context.request.resets and not mode.team and not _outlive_a_reset(records):
        return f"Removed {mode.label} state."
    phases = [record.phase for record in records if record.phase]
    if phases:
        return fill(mode.message, {"mode": mode.label, "phase": phases[0]})
    return fill(mode.message_without_phase or mode.message, {"mode": mode.label, "phase": "unknown"})


def _outlive_a_reset(records: Sequence[Record]) -> bool:
    """Say whether a reset edits all these records instead of removing them."""
    for record in records:
        if record.mode is None or record.read_error:
            return False
        is_edited_in_part = record.is_shared and record.mode.treatment != "remove"
        if not (record.mode.audit or is_edited_in_part):
            return False
    return bool(records)


def details(context: Context, target: Target, records: Sequence[Record]) -> list[str]:
    """Return the facts that follow the message: from the record, and about the mode's teams."""
    found = record_details(context.adapter, records[0]) if records else []
    for team in target.teams:
        workers = context.snapshot.survey.workers.get(team.key)
        if workers and workers.unproven:
            found.append("except what could not be proven to be the team's")
            break
    for name in _linked_teams(context, target):
        found.append(f"linked team {name} cancelled first")
    return found


def record_details(adapter: Adapter, record: Record) -> list[str]:
    """Fill in each of the mode's `details` for which the record has every field."""
    if record.mode is None:
        return []
    found = []
    for template in record.mode.details:
        values = {}
        for name in PLACEHOLDER.findall(template):
            value = fields.first(record.data, [name], adapter.records.nested)
            if value in (None, []):
                break
            values[name] = shorten(value, 200)
        else:
            found.append(fill(template, values))
    return found


def notes(context: Context, target: Target) -> tuple[str, ...]:
    mode = context.adapter.mode_named.get(target.name)
    if mode is None or not mode.notes or context.request.resets:
        return ()
    return (" ".join(mode.notes),)


def _linked_teams(context: Context, target: Target) -> list[str]:
    """Return the names of the teams that ended before this mode because it is linked to them."""
    adapter = context.adapter
    names = []
    for link in adapter.links:
        if link.child != target.name or link.parent not in target.after:
            continue
        if not adapter.mode_named[link.parent].team:
            continue
        parent = context.targets[target.owner, link.parent]
        for team in parent.teams:
            names.append(team.name)
        for record in context.records_of(parent):
            if name := team_name(adapter, record):
                names.append(name)
    return [shorten(name) for name in dict.fromkeys(names)]
