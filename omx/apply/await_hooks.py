"""Waiting out a hook that read a record before omx ended it, and is about to write it back."""

import os
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from omx.adapter.host import WriteBack
from omx.observe.roots import HostRoots
from omx.runtime import Runtime
from omx.system import files, processes
from omx.text import fill


def await_hooks(
    runtime: Runtime, host_roots: HostRoots, rule: WriteBack, paths: Collection[Path], since: float
) -> list[str]:
    """Return once nothing that is under way can still write these files, or name what can.

    A hook that can be seen is waited for however slow it is. The fixed wait is for one that cannot,
    as from inside a sandbox, and runs from `since`, when the last of the files changed.
    """
    clock = runtime.clock
    hooks = [
        process
        for process in (processes.Table().by_pid.values() if rule.scripts else ())
        if any(os.path.basename(word) in rule.scripts for word in process.argv)
        and (process.cwd is None or host_roots.contains(process.cwd))
        and clock.now() - process.started < rule.timeout
    ]
    clock.sleep(since + rule.seconds - clock.elapsed())
    folders: dict[Path, list[str]] = {}
    for path in paths:
        folders.setdefault(path.parent, []).extend(fill(each, {"file": path.name}) for each in rule.temporary)
    drafts = [
        folder / name
        for folder, patterns in folders.items()
        for name in files.names(folder)
        if any(fnmatchcase(name, pattern) for pattern in patterns)
    ]

    def pending() -> list[str]:
        fresh = (path for path in drafts if abs(clock.now() - files.modified(path)) < rule.timeout)
        return [*(f"process {hook.pid}" for hook in hooks if hook.alive()), *map(str, fresh)]

    if pending():
        runtime.progress("Waiting for the host's hook to finish")
        clock.wait(rule.timeout, lambda: not pending(), every=0.01)
    return pending()
