"""Finds the hosts that may be active in a project, but whose adapter did not load."""

import os
from pathlib import Path
from typing import NamedTuple

from omx.observe.project import Project
from omx.observe.roots import ProjectRoots
from omx.runtime import Runtime


class UnreadHost(NamedTuple):
    adapter_file: Path
    is_targeted: bool  # whether the command is about every host
    has_root_here: bool | None  # None if the file does not even say where the host's root is


def unread_hosts(runtime: Runtime, project: ProjectRoots) -> list[UnreadHost]:
    is_targeted = not project.other_hosts
    found = []
    for host in runtime.adapters.unloaded.values():
        has_root_here = None
        if host.root_folder is not None:
            ancestry = Project.around(runtime, project.folder, host.root_folder).ancestry
            has_root_here = any(os.path.lexists(folder / host.root_folder) for folder in ancestry)
        if is_targeted or has_root_here is not False:
            found.append(UnreadHost(host.file, is_targeted, has_root_here))
    return found
