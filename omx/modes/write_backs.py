"""Waits for a host's hook that read a record before omx ended it, and is about to write it back."""

from collections.abc import Collection
from os.path import basename

from omx.modes.steps import EndRecord
from omx.project.roots import HostRoots
from omx.project.targets import Context
from omx.runtime import Runtime
from omx.system import files, visibility
from omx.system.processes import Process, ProcessTable
from omx.tasks.task import Executor, Outcome, Task
from omx.text import fill, fits


def _may_miss_a_hook(runtime: Runtime, host_roots: HostRoots) -> bool:
    """Check whether the host may run as another user, or outside a sandbox that omx is in."""
    folders = [
        host_roots.project.top,
        *(each for root in host_roots.roots for each in (root.path, root.state)),
    ]
    if any(visibility.other_owner(folder) is not None for folder in folders):
        return True
    # A client can keep one sandbox for a whole session, so that its age says nothing.
    is_in_session = any(runtime.env.get(name) for name in host_roots.adapter.sessions.variables)
    if is_in_session and visibility.is_in_private_pid_namespace():
        return True
    return visibility.why_writer_is_hidden(*folders) is not None


def await_write_backs(executor: Executor, context: Context, tasks: list[Task], earlier: ProcessTable) -> None:
    """Return once nothing that is under way can write an ended record back, or fail naming what can.

    A hook that can be seen is waited for, however slow it is. Where one could be hidden from omx, the
    adapter's fixed time has to do. That runs from the last change, so that two hosts' waits overlap.
    """
    host, rule, runtime = context.adapter.name, context.adapter.records.write_back, executor.runtime
    steps = [step for task in executor.pending(tasks) if task.host == host for step in task.steps]
    paths = [step.record.path for step in steps if isinstance(step, EndRecord)]
    if not (rule and paths):
        return
    clock, host_roots = runtime.clock, context.snapshot.host_roots
    hooks = [
        hook
        for hook in (_running(rule.scripts, earlier) if rule.scripts else ())
        if clock.now() - hook.started < rule.timeout and (hook.cwd is None or host_roots.contains(hook.cwd))
    ]
    if not rule.scripts or _may_miss_a_hook(runtime, host_roots):
        clock.sleep(executor.store.changed_at + rule.seconds - clock.elapsed())
    drafts = [  # from which the host would rename a new version into place
        path.parent / name
        for path in paths
        for name in files.names(path.parent)
        if fits(name, (fill(pattern, {"file": path.name}) for pattern in rule.temporary))
    ]

    def writers() -> list[str]:
        recent = [str(path) for path in drafts if abs(clock.now() - files.modified(path)) < rule.timeout]
        return [*(f"process {hook.pid}" for hook in hooks if hook.alive()), *recent]

    if writers():
        runtime.progress("Waiting for the host's hook to finish")
    if not clock.wait(rule.timeout, lambda: not writers(), every=0.01) and (left := writers()):
        task = Task((host, None, "the host's hook"), "it can write a mode back", ())
        error = f"The host's hook has not finished ({', '.join(left)}), and may write a mode back."
        executor.outcomes[task.key] = Outcome(task, "failed", f"{error} Run the command again.")


def _running(scripts: Collection[str], earlier: ProcessTable) -> list[Process]:
    return earlier.settled().running(lambda each: not set(scripts).isdisjoint(map(basename, each.argv)))
