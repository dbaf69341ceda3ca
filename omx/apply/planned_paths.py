"""Lists the paths that a plan changes, and saves them before the first change."""

import os
from collections.abc import Sequence
from pathlib import Path

from omx.apply.file_changes import contents
from omx.journal.operation import Operation, Origin
from omx.observe.roots import Root
from omx.plan import steps
from omx.plan.steps import Step, Task
from omx.runtime import Progress
from omx.strategies.protocol import StrategyStep
from omx.system import files


def origin_of(task: Task, root: Root, step: Step | None = None) -> Origin:
    origin = Origin(task.host, str(root.state), task.of_team)
    if _pauses_a_run(step):
        return origin._replace(role="paused")
    if task.is_signal:
        return origin._replace(role="signal")
    if task.is_bookkeeping:
        return origin._replace(role="bookkeeping")
    return origin


def _pauses_a_run(step: Step | None) -> bool:
    if not (isinstance(step, steps.EndRecord) and step.edit):
        return False
    return step.record.mode is not None and step.record.mode.resume is not None


def paths_of(step: Step) -> list[tuple[Root, Path]]:
    """List the paths that a step is planned to change."""
    match step:
        case steps.EndRecord():
            return [(step.record.root, path) for path in (*step.side_files, step.record.path)]
        case steps.Patch() | steps.Write() | steps.Preserve() | steps.Remove() | steps.StripOverlay():
            return [(step.root, step.path)]
        case steps.RemoveEntry():
            folder = step.entry.path.parent
            return [(Root(folder, folder, folder), step.entry.path)]
        case StrategyStep():
            return [(step.root, path) for path in step.paths]
        case _:
            return []


def save_ahead(operation: Operation, tasks: Sequence[Task], progress: Progress) -> None:
    """Save all that the tasks will change, so that a journal which cannot hold it stops them all."""
    for index, task in enumerate(tasks, 1):
        if index % 100 == 0:
            progress(f"Saving to the journal: {index} of {len(tasks)}")
        for step in task.steps:
            _save_for_step(operation, task, step)


def _save_for_step(operation: Operation, task: Task, step: Step) -> None:
    is_going = isinstance(step, steps.Remove) or (isinstance(step, steps.EndRecord) and not step.edit)
    takes_contents = not (isinstance(step, steps.Remove) and step.only_if_empty)
    for root, planned in paths_of(step):
        origin = origin_of(task, root, step)
        for path in _readable(planned, with_contents=takes_contents):
            operation.save(path, origin, is_going=is_going)


def _readable(path: Path, *, with_contents: bool) -> list[Path]:
    """List the paths to save. If one cannot be read there are none: its step fails later, and no other."""
    if not files.is_direct(path):
        return []
    paths = [path]
    try:
        if with_contents:
            paths = [*contents(path), path]
    except OSError:
        return []
    for found in paths:
        if not os.access(found, os.R_OK) and os.path.isfile(found) and not os.path.islink(found):
            return []
    return paths
