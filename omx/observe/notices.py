"""Finds what a user should know about a host although it is no run, and so nothing that omx can end."""

import os
from typing import NamedTuple

from omx.adapter.host import Nudge
from omx.observe import fields
from omx.observe.roots import HostRoots, Root
from omx.runtime import Runtime
from omx.system import documents, files, visibility
from omx.text import fill


class Notice(NamedTuple):
    message: str  # it ends with what the user can do
    blocks_start: bool = False  # the host will not start a session, so no reset may call it a fresh start


def find_notices(runtime: Runtime, host_roots: HostRoots) -> list[Notice]:
    roots = [root for root in host_roots.roots if root.shared_with != "anyone"]
    notices = []
    for nudge in host_roots.adapter.nudges:
        is_in_use = any(os.path.lexists(root.state / (nudge.in_use_if or "")) for root in roots)
        if is_in_use and (message := _nudge_message(runtime, nudge)):
            notices.append(Notice(message))
    for root in roots:
        if message := _dead_pointer_message(host_roots, root):
            notices.append(Notice(message, blocks_start=True))
    return notices


def _nudge_message(runtime: Runtime, nudge: Nudge) -> str | None:
    """Describe a nudge that the host's settings have on. One without a setting is only in the manual."""
    if nudge.setting is None:
        return None
    path = files.expand(nudge.setting.file, runtime.env)
    value = fields.first(documents.peek(path), [nudge.setting.field])
    is_on = value if isinstance(value, bool) else nudge.setting.default
    if not is_on:
        return None
    return f"{nudge.name} is on: {nudge.what}. To turn it off, {fill(nudge.off, {'file': path})}"


def _dead_pointer_message(host_roots: HostRoots, root: Root) -> str | None:
    pointer = host_roots.adapter.sessions.pointer
    if pointer is None or pointer.recovery is None:
        return None
    path = root.state / pointer.file
    if not os.path.lexists(path):
        return None
    data = documents.peek(path)
    if host_roots.adapter.sessions.is_valid(data.get(pointer.field)):
        pid = fields.whole_number(fields.first(data, pointer.pid))
        if not pid or visibility.liveness(pid, fields.first(data, pointer.pid_start), record=path) != "gone":
            return None
        cause = "names a session whose process is gone"
    else:
        cause = "names no session"
    return (
        f"{path} {cause}, and {host_roots.adapter.title} does not start while it is there. {pointer.recovery}"
    )
