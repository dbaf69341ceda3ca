"""What the report says about a mode that has ended."""

from collections.abc import Iterator, Sequence

from omx.adapter.modes import Stages
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.teams.config import team_name
from omx.plan.context import Context
from omx.plan.targets import Target
from omx.text import PLACEHOLDER, fill, shorten


def message(context: Context, target: Target, records: Sequence[Record]) -> str:
    mode = context.adapter.mode_named.get(target.name)
    is_kept = mode is not None and mode.audit and not any(record.read_error for record in records)
    if mode is None or (context.request.resets and not (is_kept or mode.team)):
        return f"Removed {target.name} state."
    if (
        mode.entries
        and (context.request.modes or context.request.team)
        and mode.name not in context.request.modes
    ):
        return f"Its entries in {mode.name} ended."
    phase = next((record.phase for record in records if record.phase), "unknown")
    return fill(mode.message, {"mode": mode.name, "phase": phase})


def details(context: Context, target: Target, records: Sequence[Record]) -> tuple[str, ...]:
    """Each of the mode's `details` whose fields the record has, and the team that went before it."""
    found = []
    for record in records[:1]:
        for template in record.mode.details if record.mode else ():
            names = PLACEHOLDER.findall(template)
            values = {
                name: fields.first(record.data, [name], context.adapter.records.nested) for name in names
            }
            if all(value not in (None, []) for value in values.values()):
                found.append(fill(template, {name: shorten(value, 200) for name, value in values.items()}))
        if record.mode and record.mode.stages and (stages := list(_unfinished(record, record.mode.stages))):
            found.append(f"cancelled stages: {shorten(stages, 400)}")
    crews = (context.snapshot.crews.get(team.key) for team in target.teams)
    if any(crew and crew.unproven for crew in crews):
        found.append("except what could not be proven to be the team's")
    if target.after:
        found += [f"linked team {name} cancelled first" for name in _linked_teams(context, target)]
    return tuple(found)


def notes(context: Context, target: Target) -> tuple[str, ...]:
    mode = context.adapter.mode_named.get(target.name)
    return (" ".join(mode.notes),) if mode and mode.notes and not context.request.resets else ()


def _unfinished(record: Record, stages: Stages) -> Iterator[str]:
    position = fields.whole_number(record.data.get(stages.position)) or 0
    for index, stage in enumerate(fields.objects(record.data.get(stages.field))):
        is_finished = stage["status"] in stages.finished if "status" in stage else index < position
        if not is_finished:
            yield shorten(fields.first(stage, ["name", "agent", "id"]) or f"stage {index + 1}")


def _linked_teams(context: Context, target: Target) -> list[str]:
    adapter = context.adapter
    linked = {
        link.parent for link in adapter.links if link.child == target.name and link.parent in target.after
    }
    parents = [context.targets[target.owner, name] for name in linked if adapter.mode_named[name].team]
    names = [team.name for parent in parents for team in parent.teams]
    names += filter(
        None, (team_name(adapter, each) for parent in parents for each in context.records_of(parent))
    )
    return [shorten(name) for name in dict.fromkeys(names)]
