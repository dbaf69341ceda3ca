"""Sees and halts Claude Code's sessions.

This driver lists them, and gives each a `RunDriver` (in `routes`), which has the ways to halt it. Most
commands find no session, so that is imported only once one is found.
"""

import contextlib
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from omx.adapter.client import Client
from omx.clients import signals
from omx.clients.claude_code import registry
from omx.clients.claude_code.registry import Places
from omx.clients.driver import Driver, Listing, Wanted
from omx.clients.protocol import PastRun, Rounds, RouteSetup
from omx.clients.transcripts import Span, Summaries
from omx.errors import Unreadable, explain
from omx.recognise import home_used_by
from omx.runtime import Runtime
from omx.system.platforms import platform
from omx.system.processes import Process, ProcessTable

_END_OF_SCRIPT = "pwd -P >|"
HOME_VARIABLE = "CLAUDE_CONFIG_DIR"


class ClaudeCode(Driver):
    def __init__(self, runtime: Runtime, client: Client) -> None:
        super().__init__(runtime, client)
        self.places = Places.of(runtime, client)
        self.summaries = Summaries()  # what has been read of each transcript, for the next look

    def add_sessions(
        self, listing: Listing, home: Path, processes: Sequence[Process], wanted: Wanted, table: ProcessTable
    ) -> None:
        try:
            paths = registry.entry_paths(home)
        except OSError as error:
            cause = f"{self.client.title}'s sessions cannot be listed ({explain(error)})."
            listing.problems.append(self.unlisted(cause, "Run omx as the user who owns that folder."))
            return
        for path in paths:
            try:
                entry = registry.read_entry(path, self.clock)
            except Unreadable as error:
                cause = f"{self.client.title}'s entry {path} was passed over, as {error}."
                step = "Its process is alive. To stop it, press Escape in its terminal."
                may_run = registry.may_be_running(path, table)
                listing.problems.append(self.unlisted(cause, step) if may_run else self.skipped(cause))
                continue
            if entry and (process := registry.find_process(entry, table)):
                listing.explained.add(process)
            if entry and wanted(entry.session_id, entry.folder):
                from omx.clients.claude_code.routes import RunDriver
                from omx.clients.claude_code.run import add_session

                add_session(listing, RunDriver(self, home, entry, table).run)

    def past_runs(self, span: Span, rounds: Rounds | None = None) -> Iterable[PastRun]:
        from omx.clients.claude_code import usage

        return usage.past_runs(self.summaries, self.places, span, rounds)

    def is_tool(self, child: Process) -> bool:
        """Say whether a child is a tool's command, by its script or by the file that takes its output."""
        is_wrapped = any(_END_OF_SCRIPT in word for word in child.argv)
        return is_wrapped or any(path.match("tasks/*.output") for path in child.open_files() or ())

    def command_of(self, tool: Process) -> str:
        """Return the model's command from the script in which the client has a shell evaluate it."""
        script = signals.text_of(tool)
        with contextlib.suppress(ValueError):
            match shlex.split(script) if _END_OF_SCRIPT in script else []:
                case [*_, "eval", command, "<", _, "&&", "pwd", _, _, _]:
                    return command
                case [*_, "eval", command, "&&", "pwd", _, _, _]:
                    return command
        return script

    def lift(self, session_id: str) -> None:
        from omx.clients.claude_code.halt_files import Mailbox

        in_use = [home_used_by(process, self.client) for process in self.processes(ProcessTable())]
        for home in {self.home, *in_use}:
            Mailbox(Places.of(self.runtime_in(home), self.client).markers(), session_id).lift()

    def route_setup(self) -> RouteSetup:
        from omx.clients.claude_code import setup

        return setup.route_setup(self.places, self.client)

    def runtime_in(self, home: Path) -> Runtime:
        """Return a runtime in which the client's own command and a suggested `omx setup` use this folder."""
        if home == self.home:
            return self.runtime
        program = f"{platform.setting(HOME_VARIABLE, str(home))} {self.runtime.program}"
        return self.runtime._replace(env={**self.runtime.env, HOME_VARIABLE: str(home)}, program=program)


DRIVER = ClaudeCode
