"""Ends a client's process with signals, and then what is left of its tools."""

import contextlib
import os
import sys
from collections.abc import Callable

from omx.clients.protocol import Halted, RouteFailed
from omx.runtime import Runtime
from omx.system.processes import Process, Table

_KILL_WAIT = 2
_LOOK_EVERY = 0.05

# These leave the alternate screen, show the cursor, and turn off colours, mouse and focus reports,
# bracketed paste and the two protocols for modified keys.
_PLAIN_TERMINAL = b"\x1b[?1047l\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1004l"
_PLAIN_TERMINAL += b"\x1b[?2004l\x1b[<u\x1b[>4;0m"

IsShared = Callable[[Process], bool]


def _nothing_is_shared(process: Process) -> bool:
    return False


def terminate(runtime: Runtime, process: Process, is_shared: IsShared = _nothing_is_shared) -> Halted:
    """End a headless run with SIGTERM, so that it saves its conversation. Raises RouteFailed.

    `is_shared` picks the descendants that serve other sessions too. They live on with their children.
    """
    run = _Run(runtime, process, is_shared)
    if not run.ask_to_exit():
        raise RouteFailed(f"process {process.pid} did not exit on SIGTERM")
    run.end_tools()
    return Halted("gone")


def kill(runtime: Runtime, process: Process, is_shared: IsShared = _nothing_is_shared) -> Halted:
    """Close a client by force if need be, and leave its terminal usable. Raises RouteFailed."""
    run = _Run(runtime, process, is_shared)
    terminal = _terminal_of(process)
    # The modes go back first, as a shell keeps the ones that it finds when its job exits.
    _restore_line_editing(terminal)
    if not run.ask_to_exit():
        _leave_full_screen(terminal)
        process.send("kill")
        if not runtime.clock.wait(_KILL_WAIT, lambda: not process.alive()):
            raise RouteFailed(f"process {process.pid} survived SIGKILL")
    run.end_tools()
    return Halted("gone")


class _Run:
    """Follows a client's descendants, since nothing shows whose they were once it has exited."""

    def __init__(self, runtime: Runtime, client: Process, is_shared: IsShared) -> None:
        table = Table()
        if client.pid in table.own_line:
            raise RouteFailed("omx runs inside this client, and would end with it")
        self.runtime = runtime
        self.client = client
        self.is_shared = is_shared
        self.tools: set[Process] = set()
        self._follow(table)

    def ask_to_exit(self) -> bool:
        self.client.send("terminate")
        self.client.send("thaw")  # a suspended process acts on no signal
        return self._wait(self.runtime.settings.terminate_wait, lambda: not self.client.alive())

    def end_tools(self) -> None:
        for tool in self._living_tools():
            tool.send("terminate")
        if self._wait(_KILL_WAIT, lambda: not self._living_tools()):
            return

        def kill_the_rest() -> bool:
            living = self._living_tools()
            for tool in living:
                tool.send("kill")
            return not living

        if not self._wait(_KILL_WAIT, kill_the_rest):
            pids = ", ".join(str(tool.pid) for tool in self._living_tools())
            raise RouteFailed(f"the client has exited, but its tools survived SIGKILL (pid {pids})")

    def _living_tools(self) -> list[Process]:
        return [tool for tool in self.tools if tool.alive()]

    def _wait(self, seconds: float, is_done: Callable[[], bool]) -> bool:
        def look() -> bool:
            self._follow(Table())
            return is_done()

        return self.runtime.clock.wait(seconds, look, _LOOK_EVERY)

    def _follow(self, table: Table) -> None:
        queue = [known for known in (self.client, *self.tools) if table.by_pid.get(known.pid) == known]
        for parent in queue:
            for child in table.children_of(parent):
                if child not in self.tools and not self.is_shared(child):
                    self.tools.add(child)
                    queue.append(child)


def _terminal_of(process: Process) -> str | None:
    import psutil

    if sys.platform == "win32":
        return None
    # psutil lists the terminals only once, and would miss one that a long-running caller saw opened.
    with contextlib.suppress(KeyError, AttributeError):
        sys.modules["psutil._psposix"].get_terminal_map.cache_clear()
    try:
        return process.handle.terminal()
    except psutil.Error:
        return None


def _restore_line_editing(terminal: str | None) -> None:
    """Take a terminal out of the raw mode of a full-screen program.

    A shell's own line editor leaves the signal keys on, so its modes are told apart and stay.
    """
    if sys.platform == "win32" or terminal is None:
        return
    import termios

    with contextlib.suppress(OSError, termios.error), open(terminal, "wb", 0, opener=_open_terminal) as file:
        input_modes, output_modes, control_modes, local_modes, *rest = termios.tcgetattr(file)
        if local_modes & termios.ISIG:
            return
        input_modes |= termios.BRKINT | termios.ICRNL | termios.IXON
        output_modes |= termios.OPOST | termios.ONLCR
        local_modes |= termios.ECHO | termios.ICANON | termios.IEXTEN | termios.ISIG
        modes = [input_modes, output_modes, control_modes, local_modes, *rest]
        termios.tcsetattr(file, termios.TCSANOW, modes)


def _leave_full_screen(terminal: str | None) -> None:
    """Do for the screen what the client would have done at a clean exit."""
    if terminal is None:
        return
    with contextlib.suppress(OSError), open(terminal, "wb", 0, opener=_open_terminal) as file:
        file.write(_PLAIN_TERMINAL)


def _open_terminal(path: str, flags: int) -> int:
    """Open a terminal without creating a file, waiting for it, or making it the one that controls omx."""
    return os.open(path, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
