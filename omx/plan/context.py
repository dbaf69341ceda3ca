"""What every part of the planner works from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from omx.adapter.host import Adapter
from omx.command_lines import Commands
from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams.orphans import Leftovers
from omx.plan.request import Request
from omx.plan.steps import EndEntries, EndRecord, Key, StopWorkers, Task
from omx.plan.targets import Run, Selection, Target, is_due


@dataclass(frozen=True)
class Context:
    snapshot: Snapshot
    selection: Selection
    request: Request
    commands: Commands
    is_first_round: bool = True

    @property
    def adapter(self) -> Adapter:
        return self.snapshot.adapter

    @property
    def resets_project(self) -> bool:
        return self.selection.scope.kind == "workspace" and not self.request.modes

    def key(self, owner: str | None, subject: str) -> Key:
        return self.adapter.name, owner, subject

    def next_round(self, snapshot: Snapshot) -> "Context":
        return replace(self, snapshot=snapshot, is_first_round=False)

    def without(self, done: Sequence[Task]) -> "Context":
        """The next round as it would be after these tasks, for a dry run."""
        old, steps = self.snapshot, [step for task in done for step in task.steps]
        whole = (step for step in steps if not (isinstance(step, EndEntries) and step.names))
        ended = {Run.of(step.record) for step in whole if isinstance(step, EndRecord | EndEntries)}
        stopped = [worker for step in steps if isinstance(step, StopWorkers) for worker in step.workers.found]
        cleared = {
            task.team.key
            for task in done
            if task.team and not any(isinstance(step, StopWorkers) for step in task.steps)
        }
        orphans, sessions = old.leftovers
        leftovers = Leftovers(
            tuple(orphan for orphan in orphans if orphan.worker not in stopped),
            tuple(found for found in sessions if not (found.workers and found.workers.found[0] in stopped)),
        )
        records = [record for record in old.records if Run.of(record) not in ended]
        teams = [team for team in old.teams if team.key not in cleared]
        return self.next_round(replace(old, records=records, teams=teams, leftovers=leftovers))

    def records_of(self, target: Target) -> list[Record]:
        """The target's runs that are there now, and not yet ended."""
        found = (self._by_place.get((run.path, run.owner)) for run in target.runs)
        same = {
            Run.of(each): each for each in found if each and (each.read_error or Run.of(each) in target.runs)
        }
        return [record for record in same.values() if is_due(record, self.request)]

    @cached_property
    def targets(self) -> dict[tuple[str | None, str], Target]:
        return {(target.owner, target.name): target for target in self.selection.targets}

    @cached_property
    def spared(self) -> set[str | None]:
        """The sessions that keep a live mode which this cancel is not after."""
        covered = {Run.of(record) for target in self.selection.targets for record in self.records_of(target)}
        return {each.owner for each in self.snapshot.records if each.live and Run.of(each) not in covered}

    @cached_property
    def _by_place(self) -> dict[object, Record]:
        return {(record.path, record.owner): record for record in self.snapshot.records}
