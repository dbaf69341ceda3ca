"""Walking through a plan. A task that fails leaves everything that needs it as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from omx.apply.planned_paths import paths_of
from omx.apply.stop_workers import Stopped
from omx.errors import OmxError, explain
from omx.plan import steps
from omx.plan.steps import Key, Task

ROUNDS = 5  # of applying a plan and looking again


@dataclass
class Outcome:
    task: Task
    status: Literal["done", "failed", "left", "superseded"] = "done"
    error: str | None = None  # or, if it was left, what it waited for
    paths: list[Path] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    manual: list[str] = field(default_factory=list)
    stopped: Stopped | None = None


class PlanWalker:
    """Walks through plans, and keeps one outcome for each task. By itself it only foresees them."""

    def __init__(self) -> None:
        self.outcomes: dict[Key, Outcome] = {}

    @property
    def has_failed(self) -> bool:
        return any(map(self.is_lost, self.outcomes))

    @property
    def has_effect(self) -> bool:
        return any(outcome.paths or outcome.stopped for outcome in self.outcomes.values())

    def is_lost(self, key: Key) -> bool:
        return key in self.outcomes and self.outcomes[key].status in ("failed", "left")

    def pending(self, tasks: Sequence[Task]) -> list[Task]:
        return [task for task in tasks if not self.is_lost(task.key)]

    def run(self, tasks: Sequence[Task]) -> None:
        ordered = sorted(self.pending(tasks), key=lambda task: not task.goes_first)
        for index, task in enumerate(ordered):
            outcome = self.outcomes.setdefault(task.key, Outcome(task))
            if blocker := next(filter(self.is_lost, task.needs), None):
                cause = self.outcomes[blocker]
                outcome.status, outcome.error = "left", cause.error if cause.status == "left" else blocker[2]
                continue
            try:
                self.perform(outcome, task, ordered, index)
            except (OmxError, OSError) as error:
                outcome.status, outcome.error = "failed", explain(error)

    def give_up(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            outcome = self.outcomes.setdefault(task.key, Outcome(task))
            outcome.status = "failed"
            outcome.error = (
                f"{task.key[2]} came back each time that it was ended. Something keeps writing it."
            )

    def perform(self, outcome: Outcome, task: Task, plan: Sequence[Task], index: int) -> None:
        for step in task.steps:
            if isinstance(step, steps.Refuse):
                raise OmxError(step.why)
            if isinstance(step, steps.StopWorkers):
                names = tuple(worker.name for worker in step.crew.living)
                outcome.stopped = Stopped(signaled=names, session_destroyed=step.crew.session is not None)
            elif isinstance(step, steps.RemoveWorktree):
                outcome.details.append(f"removed worktree {step.path}")
            elif not (isinstance(step, steps.Remove) and step.only_if_empty):
                outcome.paths += [path for _, path in paths_of(step)]
