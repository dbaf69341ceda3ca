"""The task that ends one mode of one session."""

from collections.abc import Iterator, Sequence

from omx.adapter.modes import Entries, Mode
from omx.observe import fields
from omx.observe.records import Record, live_entries, named_owner
from omx.observe.workbench import Bench
from omx.plan.context import Context
from omx.plan.messages import details, message, notes
from omx.plan.native import has_unconfirmed_members, native_outcome, teams_without_workers, unconfirmed_error
from omx.plan.steps import (
    Edit,
    EndEntries,
    EndRecord,
    Key,
    Patch,
    Refuse,
    ReleaseClaims,
    Remove,
    RemoveWorktree,
    Step,
    Task,
)
from omx.plan.targets import Target, named_modes
from omx.text import fill

_TREATMENTS = {
    "pause": Edit({"active": False}),
    "terminalize": Edit({"active": False, "current_phase": "cancelled", "completed_at": "{now}"}),
    "mark": Edit({}),
}


def mode_task(context: Context, target: Target, team_tasks: Sequence[Task]) -> Task | None:
    """`team_tasks` end the target's teams, which has to happen first."""
    records = context.records_of(target)
    mode = context.adapter.mode_named.get(target.name)
    if mode and mode.order == "last" and not mode.entries and target.owner in context.spared:
        if mode.name not in named_modes(context.adapter, context.request):
            return None
        if not context.request.clear:
            whole = context.commands.cancel(context.adapter.name, target.owner)
            return _refusal(
                context, target, [f"{mode.name} goes last, after the session's other modes: {whole}"]
            )
    if target.refusal and (records or team_tasks):
        return _refusal(context, target, [target.refusal])

    # A copy that cannot be ended fails the task, but only after the other copies have ended.
    faults = {record.path: why for record in records if (why := _fault(context, target, record))}
    if faults and mode and mode.order == "first":
        return _refusal(context, target, list(faults.values()))
    sound = [record for record in records if record.path not in faults]
    steps: list[Step] = []
    for record in sound:
        steps += [step for step in _steps(context, target, record) if step not in steps]
    if not (steps or faults or team_tasks):
        return None
    natives = [
        context.snapshot.natives[each.path]
        for each in sound
        if each.active and each.path in context.snapshot.natives
    ]
    natives += teams_without_workers(context, target, sound)
    benches = [] if context.request.resets else [context.snapshot.benches.get(each.path) for each in sound]
    outcomes = tuple({native.name: native_outcome(native, context.request) for native in natives}.values())
    return Task(
        key=context.key(target.owner, target.name),
        reason=target.reason,
        steps=(*steps, *map(Refuse, faults.values())),
        needs=(*_needs(context, target), *(task.key for task in team_tasks)),
        goes_first=mode is not None and mode.order == "first",
        mode=target.name,
        is_linked=target.is_linked,
        of_team=next((team.label for team in target.teams if team.processes), None),
        message="Team state cleared."
        if has_unconfirmed_members(context, target, sound)
        else message(context, target, sound),
        details=details(context, target, sound),
        notes=notes(context, target),
        can_resume=mode is not None and mode.resume is not None and not context.request.resets,
        manual=tuple(line for bench in benches if bench for line in _bench_lines(bench)),
        errors=tuple(filter(None, (unconfirmed_error(native, context.request) for native in natives))),
        natives=outcomes,
    )


def _needs(context: Context, target: Target) -> list[Key]:
    return [context.key(target.owner, name) for name in target.after]


def _refusal(context: Context, target: Target, reasons: list[str]) -> Task:
    mode = context.adapter.mode_named.get(target.name)
    return Task(
        key=context.key(target.owner, target.name),
        reason=target.reason,
        steps=(Refuse(" ".join(reasons)),),
        goes_first=mode is not None and mode.order == "first",
        mode=target.name,
        is_linked=target.is_linked,
    )


def _fault(context: Context, target: Target, record: Record) -> str | None:
    """Why a plain cancel cannot end this record."""
    if context.request.resets:
        return None
    if record.exemption:
        return f"{record.path}: {record.exemption}"
    return obstacle(context, record, target.owner)


def obstacle(context: Context, record: Record, owner: str | None) -> str | None:
    """What only `--force` gets past, with the command."""
    if record.read_error:
        cause = record.read_error
    elif record.integrity_error:
        cause = "it fails the host's integrity check "
        f"({record.integrity_error}), so the host blocks even if it is paused"
    elif record.mode is None:
        cause = f"it is active, but {record.name} is no mode that omx knows"
    else:
        return None
    named = [record.mode.name] if record.mode else []
    force = context.commands.cancel(context.adapter.name, owner, *named, "--force")
    what = "it" if named else "it, with all other state there"
    return f"{record.path}: {cause}. To remove {what}: {force}"


def _edit(mode: Mode, target: Target) -> Edit | None:
    if mode.treatment == "remove":
        return None
    values = _TREATMENTS[mode.treatment].set | mode.set | target.stamp
    session = {"session": target.owner or "legacy"}
    return Edit(
        {key: fill(value, session) if isinstance(value, str) else value for key, value in values.items()},
        mode.drop,
    )


def _steps(context: Context, target: Target, record: Record) -> Iterator[Step]:
    mode, root, resets = record.mode, record.root, context.request.resets
    if mode is None or record.read_error:
        yield EndRecord(record, None, record.side_files)
        return
    edit = _edit(mode, target) if mode.audit or not resets else None
    if mode.entries:
        yield from _entry_steps(context, target, record, mode, mode.entries)
        return
    sides = record.side_files
    if claims := mode.claims:
        edit = None if record.is_marker else edit
        if context.selection.scope.kind == "workspace":
            sides += tuple(root.state / name for name in claims.database_files)
        elif record.active:
            yield ReleaseClaims(root, claims)
    if mode.workbench and not resets and (bench := context.snapshot.benches.get(record.path)):
        yield from (Remove(root, path) for path in bench.scratch)
        top = context.snapshot.host_roots.project.top
        yield from (RemoveWorktree(top, each.path) for each in bench.worktrees if each.unsaved == ())
        if bench.status_file:
            yield Patch(root, bench.status_file, Edit(mode.workbench.stopped))
    native = context.snapshot.natives.get(record.path)
    if native and native.lead_exited and context.selection.scope.kind == "workspace":
        yield from (Remove(root, folder) for folder in native.folders)
    yield EndRecord(record, edit, sides, strict=mode.order == "first")


def _entry_steps(
    context: Context, target: Target, record: Record, mode: Mode, entries: Entries
) -> Iterator[Step]:
    adapter, request, aliases = context.adapter, context.request, context.snapshot.aliases
    ends_all = not (request.modes or request.team) or mode.name in named_modes(adapter, request)
    names = None if ends_all else frozenset(target.after)
    ids: set[str | None] = {record.owner, *(alias for alias, name in aliases.items() if name == record.owner)}
    if named_owner(adapter, record.data) in (None, *ids):
        ids.add(None)  # an entry that names nobody is the file's owner's
    listed = live_entries(record.data, entries)
    ours = [entry for entry in listed if named_owner(adapter, entry) in ids] if listed else [record.data]
    if not record.active or any(
        names is None or fields.first_text(each, [entries.name]) in names for each in ours
    ):
        yield EndEntries(record, entries, names, frozenset(ids))


def _bench_lines(bench: Bench) -> list[str]:
    kept = [f"Kept {each.path}: {each.verdict}" for each in bench.worktrees if each.unsaved != ()]
    return [*kept, *filter(None, [bench.doubt])]
