"""What every part of the planner works from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from omx.adapter.schema import Adapter
from omx.observe.orphans import Leftovers
from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.plan.intent import Intent, Run, Target, is_due
from omx.plan.request import Commands, Request
from omx.plan.steps import EndEntries, EndRecord, Key, StopWorkers, Task


@dataclass(frozen=True)
class Context:
    snapshot: Snapshot
    intent: Intent
    request: Request
    commands: Commands
    is_first_round: bool = True

    @property
    def adapter(self) -> Adapter:
        return self.snapshot.adapter

    @property
    def clears_workspace(self) -> bool:
        return self.intent.scope.kind == "workspace" and not self.request.modes

    def key(self, owner: str | None, subject: str) -> Key:
        return self.adapter.name, owner, subject

    def next_round(self, snapshot: Snapshot) -> "Context":
        return replace(self, snapshot=snapshot, is_first_round=False)

    def without(self, done: Sequence[Task]) -> "Context":
        """The next round as it would be after these tasks, for a dry run."""
        steps = [step for task in done for step in task.steps]
        ended = {id(step.record) for step in steps if isinstance(step, EndRecord)}
        ended |= {id(step.record) for step in steps if isinstance(step, EndEntries) and step.names is None}
        ended |= {
            id(worker) for step in steps if isinstance(step, StopWorkers) for worker in step.crew.workers
        }
        ended |= {
            id(task.team) for task in done if not any(isinstance(step, StopWorkers) for step in task.steps)
        }
        old = self.snapshot
        orphans = tuple(orphan for orphan in old.leftovers.orphans if id(orphan.worker) not in ended)
        stopped = [step.crew for step in steps if isinstance(step, StopWorkers)]
        strays = tuple(stray for stray in old.leftovers.strays if stray.crew not in stopped)
        records = [record for record in old.records if id(record) not in ended]
        teams = [team for team in old.teams if id(team) not in ended]
        return self.next_round(
            replace(old, records=records, teams=teams, leftovers=Leftovers(orphans, strays))
        )

    def records_of(self, target: Target) -> list[Record]:
        """The target's runs that are there now, and not yet ended."""
        found = (self._by_place.get((run.path, run.owner)) for run in target.runs)
        same = {id(each): each for each in found if each and (each.problem or Run.of(each) in target.runs)}
        return [record for record in same.values() if is_due(record, self.request)]

    @cached_property
    def targets(self) -> dict[tuple[str | None, str], Target]:
        return {(target.owner, target.name): target for target in self.intent.targets}

    @cached_property
    def spared(self) -> set[str | None]:
        """The sessions that keep a live mode which this cancel is not after."""
        covered = {id(record) for target in self.intent.targets for record in self.records_of(target)}
        return {each.owner for each in self.snapshot.records if each.live and id(each) not in covered}

    @cached_property
    def _by_place(self) -> dict[object, Record]:
        return {(record.path, record.owner): record for record in self.snapshot.records}
