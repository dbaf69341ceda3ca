"""Aborts a session's turns until it stays idle, through OpenCode's server or with Escape."""

import contextlib
import math
from collections.abc import Callable, Sequence

from omx.clients import keys
from omx.clients.driver import Session
from omx.clients.opencode import database, plugin, server
from omx.clients.opencode.database import Conversation
from omx.clients.opencode.sessions import agent_loops, details_of
from omx.clients.protocol import Halted, RouteFailed
from omx.errors import Unreadable
from omx.system.clock import Clock
from omx.system.processes import Process

_STOP_WAIT = 6  # for one turn to end
_WATCH_LIMIT = 30  # for the prompts that a plugin still sends
_QUIET = 0.2
_LOOK_EVERY = 0.05

# Interrupts what it finds running among a session's conversations, and says whether there was anything.
Interrupt = Callable[[Sequence[Conversation]], bool]


def through_server(clock: Clock, session: Session) -> Halted:
    instances = details_of(session).instances
    servers = [endpoint for instance in instances if (endpoint := server.server_of(instance.process))]
    if not servers:
        raise RouteFailed("it has no server, as it was started without --port")

    def interrupt(tree: Sequence[Conversation]) -> bool:
        was_busy = False
        for endpoint in servers:
            for folder in {member.folder for member in tree}:
                running = endpoint.busy_sessions(folder)
                for member in tree:
                    if member.id in running:
                        endpoint.abort(member.id, folder)
                        was_busy = True
        if len(servers) < len(instances):  # one without a server may be what runs it
            return was_busy or any(member.is_busy for member in tree)
        return was_busy

    _Watch(clock, session).until_quiet(interrupt, reaches_agents=True)
    return _stopped(session)


def with_escape(clock: Clock, session: Session, process: Process) -> Halted:
    """Press Escape twice, as the terminal asks. That reaches no subagent in the background."""
    watch = _Watch(clock, session)

    def interrupt(tree: Sequence[Conversation]) -> bool:
        if not tree[0].is_busy:
            return False
        keys.press(process, "Escape")
        clock.sleep(0.2)  # two at once would be read as one key
        keys.press(process, "Escape")
        clock.wait(1, lambda: not watch.tree()[0].is_busy, _LOOK_EVERY)
        return True

    watch.until_quiet(interrupt, reaches_agents=False)
    if running := agent_loops(watch.tree()):
        return Halted("busy", running=tuple(running))
    return _stopped(session)


def naming_commands(clock: Clock, session: Session, halt: Callable[[], Halted]) -> Halted:
    """Halt the session, and add the commands that it was waiting for. Those of running agents go on."""
    details = details_of(session)
    waited_for = []
    with contextlib.suppress(Unreadable), database.opened(details.database) as data:
        tree = data.tree(session.id, details.since, clock.now())
        waited_for = [data.running(member) if member.is_busy else [] for member in tree]
    halted = halt()
    ended = waited_for[:1] if halted.running else waited_for
    return halted._replace(commands=tuple(command for commands in ended for command in commands))


def _stopped(session: Session) -> Halted:
    """Describe a stopped session. The todo enforcer leaves it alone only until its user prompts it."""
    return Halted.ending_all_but("todo", None, session.loops, "idle")


class _Watch:
    def __init__(self, clock: Clock, session: Session) -> None:
        self.clock, self.session, self.details = clock, session, details_of(session)

    def tree(self) -> list[Conversation]:
        try:
            with database.opened(self.details.database) as data:
                tree = data.tree(self.session.id, self.details.since, self.clock.now())
        except Unreadable as error:
            raise RouteFailed(str(error)) from None
        if not tree:
            raise RouteFailed("the session is no longer in OpenCode's database")
        return tree

    def until_quiet(self, interrupt: Interrupt, *, reaches_agents: bool) -> None:
        began = last_busy = last_idle = self.clock.elapsed()
        while self.clock.elapsed() - began < _WATCH_LIMIT:
            tree = self.tree()
            if interrupt(tree):
                last_busy = self.clock.elapsed()
                if last_busy - last_idle > _STOP_WAIT:
                    raise RouteFailed("OpenCode went on after it was interrupted")
            else:
                last_idle = self.clock.elapsed()
                has_unreachable_agents = not reaches_agents and agent_loops(tree)
                if has_unreachable_agents or last_idle - last_busy >= self._patience(tree[0]):
                    return
            self.clock.sleep(_LOOK_EVERY)
        raise RouteFailed("a plugin keeps prompting the session")

    def _patience(self, own: Conversation) -> float:
        """Return how long the session has to stay idle before nothing more is to be expected."""
        if not plugin.is_loaded(own):
            return _QUIET
        if plugin.owes_a_prompt(own, self.details.since):
            return math.inf
        if not own.was_aborted and any(loop.kind == "todo" for loop in self.session.loops):
            return plugin.COUNTDOWN
        return plugin.ANSWERS_WITHIN
