"""Picking up a cancel that was killed or failed half-way, when the same command is run again.

The files alone would not do: once the first mode has ended, its links and the inferred session are
no longer to be seen.
"""

import itertools
import json
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import TypeAdapter

from omx.apply.run import PlanWalker
from omx.commands.call import Call
from omx.journal.folder import is_under_way
from omx.journal.operation import Operation
from omx.observe.fields import moment
from omx.observe.snapshot import Snapshot, TeamRun
from omx.plan.context import Context
from omx.plan.planner import plan
from omx.plan.request import Request
from omx.plan.scope import Scope, candidates
from omx.plan.targets import Selection

_RECENT = 3600  # seconds within which a repeated command is taken for a retry


class Unfinished(NamedTuple):
    operation: Operation
    selections: list[Selection]

    @property
    def scopes(self) -> list[Scope]:
        return [selection.scope for selection in self.selections]

    @property
    def teams(self) -> dict[str, list[TeamRun]]:
        return {selection.host: selection.teams for selection in self.selections}

    def settles_scope(self, call: Call, snapshots: Sequence[Snapshot]) -> bool:
        """Whether its inferred scope stands: it is recent, and no other session has come to life since."""
        guessed = {(scope.kind, scope.name) for scope in self.scopes if scope.how != "known"}
        rivals = (each for each in candidates(snapshots) if (each.kind, each.name) not in guessed)
        return bool(guessed) and self._is_recent(call) and all(each.is_stale for each in rivals)

    def is_retried(
        self, call: Call, snapshots: Sequence[Snapshot], scopes: Sequence[Scope], request: Request
    ) -> bool:
        """Whether a cancel takes it up: the scopes are the same, and it is recent or has work left."""
        if [(each.kind, each.name) for each in scopes] != [(each.kind, each.name) for each in self.scopes]:
            return False
        walker = PlanWalker()
        for snapshot, selection in zip(snapshots, self.selections, strict=True):
            walker.run(plan(Context(snapshot, selection, request, call.commands)))
        return walker.has_effect or self._is_recent(call)

    def _is_recent(self, call: Call) -> bool:
        return call.runtime.clock.now() - (moment(self.operation.header.started_at) or 0) < _RECENT

    def covers(self, selections: Sequence[Selection]) -> bool:
        """Whether there are no new runs, so that one undo can take back both attempts."""
        return all(new.runs <= old.runs for old, new in zip(self.selections, selections, strict=True))

    def joined(self, call: Call, selections: Sequence[Selection]) -> list[Selection]:
        return [
            old.joined(new, adapter)
            for old, new, adapter in zip(self.selections, selections, call.adapters, strict=True)
        ]


def identity(call: Call, request: Request) -> str:
    sessions = {adapter.name: call.known_sessions(adapter)[:1] for adapter in call.adapters}
    flags = [name for name in ("ownerless", "force", "all", "clear") if getattr(request, name)]
    return json.dumps([sessions, sorted(request.modes), request.team, flags])


def find(call: Call, request: Request) -> Unfinished | None:
    wanted = identity(call, request)
    later: set[str] = set()  # the sessions that other commands have changed since
    for operation in itertools.islice(call.journal.operations(), 20):
        header = operation.header
        if header.request != wanted:
            later |= set(header.sessions) or {""}
            continue
        is_overtaken = not later.isdisjoint(header.sessions or [""])
        if is_overtaken or header.status == "done" or header.undone_by or is_under_way(operation):
            return None
        try:
            stored = json.loads((operation.folder / "intent.json").read_bytes())
            return Unfinished(operation, TypeAdapter(list[Selection]).validate_python(stored))
        except (OSError, ValueError):
            return None
    return None
