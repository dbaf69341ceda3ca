"""The plan: every task that the intent still calls for, in order."""

import json
from collections.abc import Collection

from omx.observe.roots import Root
from omx.plan.context import Context
from omx.plan.modes import mode_task
from omx.plan.reset import reset_tasks
from omx.plan.steps import Task, Write
from omx.plan.teams import TeamPlanner
from omx.text import timestamp


def plan(context: Context) -> list[Task]:
    layout = context.adapter.teams.tmux
    teams = TeamPlanner(context, layout) if layout else None
    stops = [*teams.stops, *teams.overlays.values()] if teams else []
    tasks: list[Task] = []
    for target in context.selection.targets:
        clean_ups = list(teams.clean_ups(target)) if teams and target.teams else []
        if teams and stops and any(target is each for each in teams.targets):
            tasks, stops = tasks + stops, []
        tasks += clean_ups
        if task := mode_task(context, target, clean_ups):
            tasks.append(task)
    tasks += stops
    if context.request.resets and context.is_first_round:  # a running host keeps writing its own files
        tasks += list(reset_tasks(context, tasks))
    return tasks


def signal_tasks(context: Context, cancelled: list[str], roots: Collection[Root]) -> list[Task]:
    """The cancel signal, for a session that a plain cancel has left with no live mode."""
    adapter, session = context.adapter, context.selection.scope.session
    if not (adapter.signal and session) or context.request.resets:
        return []
    if any(record.live and record.owner == session for record in context.snapshot.records):
        return []
    # The host holds a signal that names a mode which goes first to a hash of that mode's live state.
    modes = (name for name in cancelled if adapter.mode_named[name].order != "first")
    now = round(context.snapshot.now, 3)
    content = {
        "active": True,
        "requested_at": timestamp(now),
        "expires_at": timestamp(now + adapter.signal.seconds),
        "mode": next(modes, "all"),
        "source": "omx",
    }
    paths = ((root, adapter.sessions.folder_of(root.state, session) / adapter.signal.file) for root in roots)
    steps = (Write(root, path, json.dumps(content, indent=2).encode()) for root, path in paths)
    return [
        Task(context.key(session, str(step.path)), "the cancel signal", (step,), is_signal=True)
        for step in steps
    ]
