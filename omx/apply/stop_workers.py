"""Stopping workers: ask, wait, interrupt, close, terminate, kill. All of them go through it together."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from omx.observe.teams.workers import Worker
from omx.plan.steps import StopWorkers
from omx.runtime import Runtime
from omx.system import processes, tmux
from omx.system.processes import Process
from omx.system.tmux import Pane

# Plain words that are no command, in case a worker exits just as they are typed.
TRIGGER = "Please stop: the team was cancelled. Read your inbox.md and exit now."
_PASTE_GAP = 0.15  # an Enter that comes sooner is taken for part of a paste
_LAST_WAIT = 2  # for SIGKILL to take effect


class Stopped(NamedTuple):
    signaled: tuple[str, ...] = ()
    graceful: tuple[str, ...] = ()
    forced: tuple[str, ...] = ()
    survivors: tuple[str, ...] = ()
    session_destroyed: bool = False
    kept_panes: tuple[str, ...] = ()


class _Tracked:
    """A worker, with every process that it has been seen to have."""

    def __init__(self, worker: Worker, step: StopWorkers) -> None:
        self.name, self.heads, self.pane, self.step = worker.name, worker.heads, worker.pane, step
        self.family = set(worker.family)
        self.was_forced = False
        self.keeps_pane = False
        self.is_at_prompt = False  # its wrapper lives on, but has turned into a shell or started one

    def is_running(self) -> bool:
        return not self.is_at_prompt and any(head.alive() for head in self.heads)

    def living(self) -> list[Process]:
        return [process for process in self.family if process.alive()]


def stop_workers(runtime: Runtime, steps: Sequence[StopWorkers]) -> list[Stopped]:
    crews = [[_Tracked(worker, step) for worker in step.crew.workers] for step in steps]
    if everyone := [worker for crew in crews for worker in crew]:
        _Shutdown(runtime, everyone).run()
    left = _panes_now(worker.pane for worker in everyone)
    return [_outcome(step, crew, left) for step, crew in zip(steps, crews, strict=True)]


class _Shutdown:
    def __init__(self, runtime: Runtime, workers: list[_Tracked]) -> None:
        self.runtime, self.workers = runtime, workers
        self.began = self.looked = runtime.clock.elapsed()

    def run(self) -> None:
        settings = self.runtime.settings
        if asked := [worker for worker in self.workers if worker.step.grace and worker.is_running()]:
            if typed := self._type(asked, "-l", TRIGGER):
                self.runtime.clock.sleep(_PASTE_GAP)
                self._type(typed, "Enter")
            grace = max(worker.step.grace for worker in asked)
            self._wait("Asked to exit", grace, asked, _Tracked.is_running)

        self._follow()
        for worker in self.workers:
            worker.was_forced = worker.is_running()
        stubborn = [worker for worker in self.workers if worker.was_forced and worker.step.interrupt]
        typed = self._type(stubborn, "C-c")
        for head in (head for worker in stubborn if worker not in typed for head in worker.heads):
            head.send("interrupt")
        self._wait("Interrupted", settings.interrupt_wait, stubborn, _Tracked.is_running)

        self._follow()
        self._close_panes()
        self._signal("terminate")
        self._wait("Sent SIGTERM", settings.terminate_wait, self.workers, _Tracked.living)
        deadline = self.runtime.clock.elapsed() + _LAST_WAIT
        while any(worker.living() for worker in self.workers) and self.runtime.clock.elapsed() < deadline:
            self._follow()
            self._signal("kill")
            self._wait("Sent SIGKILL", 0.1, self.workers, _Tracked.living)

    def _type(self, workers: list[_Tracked], *keys: str) -> list[_Tracked]:
        """Send keys to each worker that is still what reads its pane, and say which those were."""
        if workers:
            self._follow()
        panes = _panes_now(worker.pane for worker in workers)
        reached = []
        for worker in workers:
            pane = panes.get(worker.pane.identity) if worker.pane else None
            # tmux copies what a synchronized pane gets to its neighbours, the leader among them.
            if pane is None or pane.dead or pane.synchronized or not worker.is_running():
                continue
            if pane.may_be_read_by(worker.heads) and tmux.send_keys(pane, *keys):
                reached.append(worker)
        return reached

    def _close_panes(self) -> None:
        panes = _panes_now(worker.pane for worker in self.workers)
        for worker in self.workers:
            if worker.pane and worker.pane.identity in panes and not worker.keeps_pane:
                tmux.kill_pane(worker.pane)

    def _signal(self, signal: Literal["terminate", "kill"]) -> None:
        for process in {process for worker in self.workers for process in worker.family}:
            process.send(signal)

    def _follow(self) -> None:
        """Note the children born since the last look, before their parents exit and the trail is lost."""
        self.looked = self.runtime.clock.elapsed()
        table = processes.Table()
        for worker in self.workers:
            known = [each for each in worker.family if table.by_pid.get(each.pid) == each]
            shell = next((each for each in known if worker.pane and each.pid == worker.pane.pid), None)
            if shell and processes.is_at_prompt(table.with_descendants([table.by_pid[shell.pid]])):
                worker.is_at_prompt = True
            if shell and shell.is_prompt and not worker.is_running():
                own = set(table.with_descendants(each for each in known if each != shell))
                # Whatever a finished worker's shell has started since, somebody typed there.
                if any(each not in own for each in table.with_descendants([shell])[1:]):
                    worker.keeps_pane = True
                    worker.family.discard(shell)
                    known.remove(shell)
            worker.family.update(
                each for each in table.with_descendants(known) if each.pid not in table.own_line
            )

    def _wait(
        self, stage: str, seconds: float, workers: list[_Tracked], remains: Callable[[_Tracked], object]
    ) -> None:
        clock = self.runtime.clock

        def all_gone() -> bool:
            if clock.elapsed() - self.looked > 0.5:
                self._follow()
            left = [worker.name for worker in workers if remains(worker)]
            if left:
                gone = ", ".join(worker.name for worker in workers if worker.name not in left) or "none yet"
                waited = clock.elapsed() - self.began
                self.runtime.progress(
                    f"{stage}, {waited:.0f} s. Still running: {', '.join(left)}. Gone: {gone}"
                )
            return not left

        clock.wait(seconds, all_gone, every=0.03)


def _panes_now(panes: Iterable[Pane | None]) -> dict[object, Pane]:
    sockets = {pane.socket for pane in panes if pane}
    return {pane.identity: pane for socket in sockets for pane in tmux.panes(socket)}


def _outcome(step: StopWorkers, crew: list[_Tracked], panes: dict[object, Pane]) -> Stopped:
    workers = [worker for worker in crew if worker.heads]
    session = step.crew.session
    sessions = {(pane.socket, pane.server, pane.session_id) for pane in panes.values()}
    return Stopped(
        signaled=tuple(worker.name for worker in workers),
        graceful=tuple(worker.name for worker in workers if not worker.was_forced),
        forced=tuple(worker.name for worker in workers if worker.was_forced and not worker.is_running()),
        survivors=tuple(f"{worker.name} (pid {each.pid})" for worker in crew for each in worker.living()),
        session_destroyed=bool(
            session and (session.socket, session.server, session.session_id) not in sessions
        ),
        kept_panes=tuple(worker.pane.id for worker in crew if worker.pane and worker.pane.identity in panes),
    )
