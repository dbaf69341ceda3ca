"""Which paths a plan changes, and saving them before the first change."""

from collections.abc import Sequence
from pathlib import Path

from omx.apply.store import contents
from omx.errors import Unreadable
from omx.journal.operation import Operation, Origin
from omx.observe.roots import Root
from omx.plan import steps
from omx.plan.steps import Step, Task
from omx.runtime import Progress
from omx.strategies.protocol import StrategyStep
from omx.system import files


def origin_of(task: Task, root: Root, step: Step | None = None) -> Origin:
    origin = Origin(task.key[0], str(root.state), task.of_team)
    if (
        isinstance(step, steps.EndRecord)
        and step.edit
        and step.record.mode
        and step.record.mode.resume is not None
    ):
        return origin._replace(role="paused")
    if task.is_signal or task.is_bookkeeping:
        return origin._replace(role="signal" if task.is_signal else "bookkeeping")
    return origin


def paths_of(step: Step) -> list[tuple[Root, Path]]:
    """The paths that a step is planned to change."""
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
            is_going = isinstance(step, steps.Remove) or (isinstance(step, steps.EndRecord) and not step.edit)
            for root, path in paths_of(step):
                is_tree = not (isinstance(step, steps.Remove) and step.only_if_empty)
                for each in _readable(path, with_contents=is_tree):
                    operation.save(each, origin_of(task, root, step), is_going=is_going)


def _readable(path: Path, *, with_contents: bool) -> list[Path]:
    """What cannot be read fails its own step later, and is no fault of the journal's."""
    try:
        paths = [*(contents(path) if with_contents else ()), path] if files.is_direct(path) else []
        for each in paths:
            if not each.is_symlink() and each.is_file():
                files.open_regular(each).close()
    except (OSError, Unreadable):
        return []
    return paths
