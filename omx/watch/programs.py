"""Adds up the agents that one program starts or feeds, since no person's prompt lies between them.

It follows a script too, so that its rounds count while it is between two of them.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from omx.agents.meter import Meter, Reading, rounds_of
from omx.agents.usage import Members, Tally, Work
from omx.clients.driver import Listing, Session
from omx.jobs.find import is_persons_own
from omx.project.runners import Runner
from omx.runners.holds import PROGRAMS_GAP, read_holds
from omx.runtime import Runtime
from omx.system.known_programs import SCHEDULERS
from omx.system.platforms import platform
from omx.system.processes import Process, ProcessTable
from omx.system.shells import SHELLS


@dataclass
class Program:
    runner: Runner
    began: float
    tally: Tally
    seen_at: float  # when it last had an agent
    readings: list[Reading]  # its present agents
    last_reading: Reading
    was_held: bool = False

    @property
    def is_script(self) -> bool:
        return self.runner.kind == "script"


class Programs:
    def __init__(self, runtime: Runtime, meter: Meter) -> None:
        self.runtime, self.meter = runtime, meter
        self._known: dict[Process, Program] = {}

    def count(
        self, readings: Sequence[Reading], listed: Listing, table: ProcessTable
    ) -> Iterator[tuple[Program, Work]]:
        """Yield each program that is not held, with the work of all its agents."""
        now, held = self.runtime.clock.elapsed(), self._held()
        for process, program in list(self._known.items()):
            was_let_go = program.was_held and process.pid not in held
            program.was_held, program.readings = process.pid in held, []
            if was_let_go or now - program.seen_at > PROGRAMS_GAP or not table.has(process):
                del self._known[process]
        for reading in readings:
            for program in self._programs_of(reading):
                program.readings.append(reading)
                program.last_reading = reading
                if reading.members.own is None or reading.members.own.goes_on:
                    program.seen_at = now
        for program in self._known.values():
            if program.runner.pid not in held and not (program.is_script and program.readings):
                yield program, program.tally.count(self._members(program, listed, table))

    def has_started(self, session: Session) -> bool:
        process = session.process
        return process is not None and not self._known.keys().isdisjoint(process.table.ancestors_of(process))

    def _held(self) -> set[int]:
        holds = read_holds(self.runtime) if self._known else ()
        return {suspect.pid for hold in holds for suspect in hold.suspects}

    def _programs_of(self, reading: Reading) -> Iterator[Program]:
        runner = reading.agent.runner
        if runner is None:
            return
        starters = [Runner("script", runner.process, runner.folder)] if runner.kind == "script" else []
        if parent := self._program_of(runner):
            starters.append(Runner("parent", parent, runner.folder))
        for starter in starters:
            if starter.process not in self._known:
                tally, now = self.meter.new_tally(), self.runtime.clock.elapsed()
                self._known[starter.process] = Program(starter, runner.started, tally, now, [], reading)
            yield self._known[starter.process]

    def _members(self, program: Program, listed: Listing, table: ProcessTable) -> Members:
        runners = filter(None, (reading.agent.runner for reading in program.readings))
        runner = program.runner._replace(agents=tuple(agent for each in runners for agent in each.agents))
        rounds = rounds_of(runner, listed, table)
        places = [(each.runner.folder, each.runner.kind) for each in self._known.values()]
        strangers = [session.id for session in listed.sessions if session not in rounds]
        shares_folder = places.count((runner.folder, runner.kind)) > 1
        return Members(None, runner, rounds, (), strangers, shares_folder, program.began)

    def _program_of(self, runner: Runner) -> Process | None:
        """Return the program that has started an agent, itself or through a script."""
        parent = runner.parent
        if parent is None or runner.kind not in ("agent", "script"):
            return None
        is_scheduler = platform.program_in(parent.name).lower() in SCHEDULERS
        if is_scheduler or parent.program in SHELLS or is_persons_own(parent):
            return None
        editors = self.runtime.adapters.client(runner.client).editors if runner.client else None
        return None if editors and editors.include("", parent.argv) else parent
