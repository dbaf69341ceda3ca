"""Keeps a picture of the machine up to date for `omx watch`, at a small share of one core.

A glance asks the clients for their sessions, and reads what their transcripts have gained. A look also
reads each project and finds the runners. A survey reads every process anew, and searches for projects.
Each comes round less often the more it has cost.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from omx.commands.meter import Meter, Reading
from omx.commands.ps import quick_search
from omx.observe.machine import MachineSnapshot, observe_machine
from omx.observe.search import Search
from omx.observe.sessions import ClientSession, ClientSessions, list_sessions
from omx.plan.agents import Agent, list_agents
from omx.runtime import Runtime
from omx.system.processes import Table

_GLANCE_SECONDS = (0.5, 1.25)  # the least and the most, which leaves a cancel time to act within two
_LOOK_SECONDS, _SURVEY_SECONDS = 2, 10  # at least
_GLANCE_SHARE, _LOOK_SHARE, _SURVEY_SHARE = 0.008, 0.003, 0.002
_LOOK_SHARE_AFTER_A_CHANGE = 0.01


class _Chore:
    """Remembers when some work was last done, and how much processor time it took."""

    def __init__(self, runtime: Runtime) -> None:
        self._clock = runtime.clock
        self._done_at: float | None = None
        self.cost = 0.0

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        start = time.thread_time()
        try:
            yield
        finally:
            self.cost, self._done_at = time.thread_time() - start, self._clock.elapsed()

    def is_due(self, share: float, least: float = 0) -> bool:
        return self._done_at is None or self._clock.elapsed() - self._done_at >= max(least, self.cost / share)


class Lookout:
    def __init__(self, runtime: Runtime, folder: Path) -> None:
        runtime = runtime._replace(is_only_looking=True)
        self.runtime, self.folder = runtime, folder
        self.meter = Meter(runtime)
        self.machine = MachineSnapshot([], ClientSessions(), [], [])
        self.readings: list[Reading] = []
        self.newcomers: list[ClientSession] = []  # listed since the last look, and no runner's rounds
        self._agents: list[Agent] = []
        self._table = Table()
        self._search = Search(runtime, folder)
        self._has_changed = False
        self._glance, self._look, self._survey = _Chore(runtime), _Chore(runtime), _Chore(runtime)

    @property
    def pause(self) -> float:
        """Return the seconds until the next update."""
        least, most = _GLANCE_SECONDS
        return min(most, max(least, self._glance.cost / _GLANCE_SHARE))

    def update(self) -> None:
        if self._survey.is_due(_SURVEY_SHARE, _SURVEY_SECONDS):
            with self._survey.timed():
                self._search = quick_search(self.runtime, self.folder)
                self.look_afresh()
        elif self._is_look_due():
            with self._look.timed():
                self._look_with(self._table.updated())
        else:
            with self._glance.timed():
                self._glance_with(self._table.updated())

    def look_afresh(self) -> None:
        """Look with nothing taken over from an earlier list of processes, as a cancel needs it."""
        self._look_with(Table())

    def _is_look_due(self) -> bool:
        if self._has_changed:
            return self._look.is_due(_LOOK_SHARE_AFTER_A_CHANGE)
        return self._look.is_due(_LOOK_SHARE, _LOOK_SECONDS)

    def _look_with(self, table: Table) -> None:
        self._table = table
        self.machine = observe_machine(self.runtime, self._search, table, self.meter.drivers)
        self._agents = list_agents(self.machine)
        self.readings = self.meter.read(self._agents, self.machine.listed, table)
        self.newcomers, self._has_changed = [], False

    def _glance_with(self, table: Table) -> None:
        self._table = table
        listed = list_sessions(self.runtime, lambda session, folder: True, table, self.meter.drivers)
        self.readings = self.meter.read(self._agents, listed, table)
        known = {found.id for found in self.machine.listed.sessions}
        for reading in self.readings:
            known.update(found.id for found in reading.members.rounds)
        self.newcomers = [found for found in listed.sessions if found.id not in known]
        self._has_changed = bool(self.newcomers) or len(self.readings) < len(self._agents)
