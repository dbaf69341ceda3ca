"""Ends a client's process with signals, and then what is left of its tools."""

from collections.abc import Callable, Sequence

from omx.clients import terminal
from omx.clients.protocol import Halted, RouteFailed
from omx.runtime import Runtime
from omx.system.process_table import Table
from omx.system.processes import Process

_KILL_WAIT = 2
_LOOK_EVERY = 0.05

IsShared = Callable[[Process], bool]


def _nothing_is_shared(process: Process) -> bool:
    return False


def terminate(runtime: Runtime, process: Process, is_shared: IsShared = _nothing_is_shared) -> Halted:
    """End a headless run with SIGTERM, so that it saves its conversation. Raises RouteFailed.

    `is_shared` picks the descendants that serve other sessions too. They live on with their children.
    """
    tree = _Tree(runtime, [process], is_shared)
    if not tree.ask_to_exit(process):
        raise RouteFailed(f"process {process.pid} did not exit on SIGTERM")
    tree.end()
    return Halted("gone")


def kill(
    runtime: Runtime, process: Process, is_shared: IsShared = _nothing_is_shared, *, is_headless: bool = False
) -> Halted:
    """Close a client, by force if need be, and leave its terminal usable. Raises RouteFailed.

    The terminal of a headless run is left alone, since another program may be drawing on it.
    """
    tree = _Tree(runtime, [process], is_shared)
    device = None if is_headless else process.terminal()
    terminal.restore(device)  # first, as a shell keeps the modes that it finds when its job exits
    if not tree.ask_to_exit(process):
        process.send("kill")
    tree.end()
    terminal.show_cursor(device)  # the client may have drawn once more
    return Halted("gone")


def end_tools(runtime: Runtime, tools: Sequence[Process]) -> None:
    """End these commands of a client that stays open, with all that they started. Raises RouteFailed."""
    if tools:
        _Tree(runtime, tools, _nothing_is_shared).end()


class _Tree:
    """Follows the descendants of some processes, since nothing shows whose they were once those exit."""

    def __init__(self, runtime: Runtime, tops: Sequence[Process], is_shared: IsShared) -> None:
        table = Table()
        if any(top.pid in table.own_line for top in tops):
            raise RouteFailed("omx runs inside this client, and would end with it")
        self.runtime = runtime
        self.is_shared = is_shared
        self.members = set(tops)
        self._follow(table)

    def ask_to_exit(self, client: Process) -> bool:
        client.send("terminate")
        client.send("thaw")  # a suspended process acts on no signal
        return self._wait(self.runtime.settings.terminate_wait, lambda: not client.alive())

    def end(self) -> None:
        """Send SIGTERM to every member that is left, and SIGKILL to those that outlive it."""
        for member in self._living():
            member.send("terminate")
        if self._wait(_KILL_WAIT, lambda: not self._living()):
            return

        def kill_the_rest() -> bool:
            living = self._living()
            for member in living:
                member.send("kill")
            return not living

        if not self._wait(_KILL_WAIT, kill_the_rest):
            pids = ", ".join(str(member.pid) for member in self._living())
            raise RouteFailed(f"SIGKILL did not end these processes: {pids}")

    def _living(self) -> list[Process]:
        return [member for member in self.members if member.alive()]

    def _wait(self, seconds: float, is_done: Callable[[], bool]) -> bool:
        def look() -> bool:
            self._follow(Table())
            return is_done()

        return self.runtime.clock.wait(seconds, look, _LOOK_EVERY)

    def _follow(self, table: Table) -> None:
        queue = [known for known in self.members if table.by_pid.get(known.pid) == known]
        for parent in queue:
            for child in table.children_of(parent):
                if child not in self.members and not self.is_shared(child):
                    self.members.add(child)
                    queue.append(child)
