"""Stores the runs that a cancel set out to end, so that a rerun after a crash ends the same ones."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from omx.errors import Unreadable
from omx.journal import formats
from omx.journal.formats import StoredRun, StoredScope, StoredSelection, StoredTarget, StoredTeam
from omx.journal.operation import Operation
from omx.observe.teams.survey import TeamRun
from omx.plan.scope import Scope
from omx.plan.targets import Run, Selection, Target
from omx.system import files


def write_intent(operation: Operation, selections: Sequence[Selection]) -> None:
    stored = []
    for selection in selections:
        assert selection.scope.kind != "runner"  # A runner can be picked, but is no host's scope.
        scope = StoredScope(selection.scope.kind, selection.scope.name, selection.scope.how)
        stored.append(StoredSelection(selection.host, scope, tuple(map(_stored_target, selection.targets))))
    operation.attach(formats.INTENT_FILE, stored)


def read_intent(operation: Operation) -> list[Selection]:
    """Raises Unreadable with the cause."""
    try:
        with files.open_regular(operation.folder / formats.INTENT_FILE) as file:
            data = json.load(file)
    except OSError as error:
        raise Unreadable(error.strerror) from None
    except (ValueError, RecursionError):
        raise Unreadable("it is not valid JSON") from None
    selections = []
    for stored in formats.load(list[StoredSelection], data):
        how: Any = stored.scope.how  # It only words a report, so any value will do.
        scope = Scope(stored.scope.kind, stored.scope.name, how)
        selections.append(Selection(stored.host, scope, tuple(map(_target, stored.targets))))
    if not selections:
        raise Unreadable("it names no host")
    return selections


def _stored_target(target: Target) -> StoredTarget:
    teams = []
    for team in target.teams:
        teams.append(StoredTeam(str(team.state), team.name, team.id, team.processes, team.leaders))
    return StoredTarget(
        name=target.name,
        owner=target.owner,
        reason=target.reason,
        runs=tuple(StoredRun(str(run.path), run.owner, run.id) for run in target.runs),
        teams=tuple(teams),
        after=target.after,
        stamp=target.stamp,
        refusal=target.refusal,
        is_linked=target.is_linked,
    )


def _target(stored: StoredTarget) -> Target:
    teams = []
    for team in stored.teams:
        teams.append(TeamRun(Path(team.state), team.name, team.id, team.processes, team.leaders))
    return Target(
        name=stored.name,
        owner=stored.owner,
        reason=stored.reason,
        runs=tuple(Run(Path(run.path), run.owner, run.id) for run in stored.runs),
        teams=tuple(teams),
        after=stored.after,
        stamp=stored.stamp or {},
        refusal=stored.refusal,
        is_linked=stored.is_linked,
    )
