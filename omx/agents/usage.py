"""Adds up what an agent has done since its user last typed, and prices it in US dollars."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from omx.clients import spending
from omx.clients.driver import Driver, Session, driver_of
from omx.clients.protocol import Dialog, PastRun, Rounds
from omx.clients.spending import Spent, Tokens, Usage, alike_calls
from omx.clients.transcripts import Span
from omx.project.snapshot import Runner
from omx.recognise import home_of
from omx.runtime import Runtime
from omx.sessions.observe import Drivers
from omx.settings import Price, Settings
from omx.system import crash_log, job_control
from omx.system.clock import Clock
from omx.system.processes import Process, is_running, living
from omx.text import some_of

_LEAST_JUMP = 1
_BLUR = 2  # by which a moment that was just recorded may seem to lie ahead
_START_UP = 60  # a headless run has taken its first prompt by then, so a later one was typed
_TYPING_BLUR = 10  # Linux notes a terminal's last input only once in eight seconds
_CLOCK_BLUR = 2  # between the times of files, of processes and of transcripts' rows
LIST_PRICES = "Costs are in US dollars at list prices. A subscription is billed otherwise."


class Timeline:
    """Notices when the system clock is set, and remembers how it stood before."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._offsets = [clock.now() - clock.elapsed()]

    def has_jumped(self) -> bool:
        """Say whether the system clock has been set since the last time that this was asked."""
        offset = self.clock.now() - self.clock.elapsed()
        if abs(offset - self._offsets[-1]) < _LEAST_JUMP:
            self._offsets[-1] = offset
            return False
        self._offsets.append(offset)
        return True

    def age_of(self, moment: float) -> float:
        """Return the seconds since a moment: the fewest that any setting of the clock allows."""
        elapsed = self.clock.elapsed()
        ages = [elapsed + offset - moment for offset in (*self._offsets, self.clock.now() - elapsed)]
        return max(0, min((age for age in ages if age > -_BLUR), default=0))


class Approvals:
    """Takes the end of a wait for permission for the user's answer, and starts the counts again there.

    A client that records approvals does so only once the tool has run. A hook may have answered instead of
    the user, so from its next call on, that client's record decides.
    """

    def __init__(self) -> None:
        self._waiting_for: Dialog | None = None
        self._answered_at = 0.0
        self._before: Usage | None = None  # what the session had used by then

    def apply_to(self, session: Session, usage: Usage, now: float) -> Usage:
        was_asking = self._waiting_for == "permission"
        if was_asking and session.waiting_for != "permission" and session.state == "busy":
            self._answered_at, self._before = now, usage
        self._waiting_for = session.waiting_for
        before = self._before
        if before is None or before.since != usage.since or (session.records_approvals and before != usage):
            self._before = None
            return usage
        return usage_after(before, usage)._replace(since=self._answered_at)


def usage_after(before: Usage, usage: Usage) -> Usage:
    """Return what has been added to an earlier usage."""
    calls = None if usage.calls is None else usage.calls - (before.calls or 0)
    spent = spending.added([usage.spent], before.spent)
    return Usage(usage.since, calls, usage.tokens - before.tokens, spent)


class Work(NamedTuple):
    """Says since when an agent has been on its own, and what it has used. None stands for unknown."""

    since: float | None = None
    calls: int | None = None
    tokens: int | None = None
    seconds: float | None = None  # without those before its first agent, or spent waiting for its user
    spent: spending.Spent = {}


class Members(NamedTuple):
    """Lists the living sessions that make up one agent."""

    own: Session | None = None
    runner: Runner | None = None
    rounds: Sequence[Session] = ()  # the runner's
    workers: Sequence[Session] = ()  # its teams'
    strangers: Sequence[str] = ()  # the ids of all other sessions, which are not the runner's rounds
    shares_folder: bool = False  # with another runner, so that a finished round could be either's
    began: float | None = None  # set for a program, whose prompts are no person's


class Tally:
    """Counts one agent's work. It keeps what it has seen, so a round still counts once it has ended."""

    def __init__(
        self, drivers: Sequence[Driver], read: Callable[[Session], Usage | None], timeline: Timeline
    ) -> None:
        self._drivers, self._read, self._timeline = drivers, read, timeline
        self._strangers: set[str] = set()
        self._approvals: dict[str, Approvals] = {}
        self._starts: dict[Process, float] = {}  # as first read, since they move with the clock
        self._placed: dict[float, float] = {}  # each moment, on the clock that never jumps
        self._counted_at = -math.inf
        self._begin(None)

    def _begin(self, since: float | None) -> None:
        self._since = since
        self._seen: dict[str, dict[object, Usage]] = {}  # for each session, by process and prompt
        self._before: dict[object, Usage] = {}  # what such a part had used before the user typed
        self._on_disk: dict[str, Usage] = {}
        self._running: set[int] = set()  # the pids of the runner's agents at the last count
        self._ended_runs = 0
        self._disk_read_at = 0.0
        self._first_agent: float | None = None
        self._calls: int | None = None  # at the last count
        self._waiting_since: float | None = None
        self._waited = 0.0  # in the dialogs that have closed

    def count(self, members: Members) -> Work:
        now = self._timeline.clock.now()
        sessions = [*filter(None, [members.own]), *members.rounds, *members.workers]
        usages = {
            session.id: self._approvals.setdefault(session.id, Approvals()).apply_to(session, usage, now)
            for session in sessions
            if (usage := self._read(session))
        }
        since = self._last_typed(members, usages)
        if since is None:
            since = self._since
        elif since != self._since:
            self._begin(since)
        for session in sessions:
            if session.id in usages:
                self._note(session, usages[session.id])
        if members.runner and since and not members.shares_folder:
            self._strangers.update(members.strangers)
            self._read_finished_rounds(members.runner, since, now)
        calls, tokens, spent = self._total()
        if self._count_ended_runs(members) > (calls or 0) and not self._on_disk:
            calls = self._ended_runs
        return Work(self._since, calls, tokens, self._seconds(members, calls), spent)

    def _count_ended_runs(self, members: Members) -> int:
        """Count the agents that were seen and have ended. Each has made a call, recorded or not."""
        processes = [session.process for session in members.rounds if session.process]
        agents = members.runner.agents if members.runner else ()
        running = {process.pid for process in living(processes or agents)}
        self._ended_runs += sum(not is_running(pid) for pid in self._running - running)
        self._running = running
        return self._ended_runs

    def _note(self, session: Session, usage: Usage) -> None:
        process = session.process
        part = session.id, process and process.pid, usage.since
        if usage.since and self._since and self._place(usage.since) < self._place(self._since) - _CLOCK_BLUR:
            usage = usage_after(self._before.setdefault(part, usage), usage)
        self._seen.setdefault(session.id, {})[part] = usage

    def _read_finished_rounds(self, runner: Runner, since: float, now: float) -> None:
        """Read the rounds that ended before the first count, or between two."""
        rounds = Rounds(runner.folder, min(now, self._disk_read_at or since) - _CLOCK_BLUR)
        for driver in self._drivers:
            with contextlib.suppress(Exception):  # The rounds that were seen alive still count.
                runs = driver.past_runs(Span(since, now), rounds)
                self._on_disk |= {run.session: run.usage for run in runs}
        self._disk_read_at = now

    def _total(self) -> tuple[int | None, int | None, spending.Spent]:
        """Return the calls, the tokens and their kinds. Calls without tokens have no figures."""
        sessions = self._seen.keys() | (self._on_disk.keys() - self._strangers)
        calls = tokens = 0
        is_unknown, spent = not sessions, []
        for session in sessions:
            parts = self._seen.get(session, {}).values()
            on_disk = self._on_disk.get(session, Usage(None, 0, 0))
            calls += max(on_disk.calls or 0, sum(part.calls or 0 for part in parts))
            seen = sum(part.tokens for part in parts)
            tokens += max(on_disk.tokens, seen)
            spent += [on_disk.spent] if on_disk.tokens > seen else [part.spent for part in parts]
            is_unknown |= any(part.calls is None for part in parts)
        if calls or tokens:
            return calls, tokens or None, spending.added(spent)
        return (None, None, {}) if is_unknown else (0, 0, {})

    def _seconds(self, members: Members, calls: int | None) -> float | None:
        """Return for how long the agent has been on its own."""
        if self._since is None:
            return None
        began, elapsed = self._place(self._since), self._timeline.clock.elapsed()
        if members.runner and members.runner.kind != "prompt" and not members.own:
            self._note_first_agent(members.runner, members.rounds)
            if self._first_agent is not None:
                began = max(began, self._first_agent)
            elif members.runner.kind == "script":  # An adapter's runner may have agents that omx cannot see.
                return None
        self._note_waiting(members.own, calls, began, elapsed)
        until = elapsed if self._waiting_since is None else self._waiting_since
        return max(0, until - began - self._waited)

    def _note_first_agent(self, runner: Runner, rounds: Sequence[Session]) -> None:
        processes = [*runner.agents, *filter(None, (session.process for session in rounds))]
        moments = [self._start_of(process) for process in processes]
        own = [usage for name, usage in self._on_disk.items() if name not in self._strangers]
        moments += [usage.since for usage in own if usage.since]
        known = [] if self._first_agent is None else [self._first_agent]
        self._first_agent = min([*known, *map(self._place, moments)], default=None)

    def _note_waiting(self, own: Session | None, calls: int | None, began: float, elapsed: float) -> None:
        """Stop the time while a dialog is open, unless subagents go on making calls behind it."""
        has_called, self._calls = self._calls not in (None, calls), calls
        if own is None or not own.waiting_for:
            if self._waiting_since is not None:
                self._waited += elapsed - self._waiting_since
            self._waiting_since = None
        elif has_called:
            self._waiting_since = elapsed
        elif self._waiting_since is None:
            last_active = elapsed - self._timeline.age_of(own.active_at)
            self._waiting_since = max(began, self._counted_at, last_active)
        self._counted_at = elapsed

    def _place(self, moment: float) -> float:
        """Return a moment on the clock that never jumps. It stays where it was placed first."""
        if moment not in self._placed:
            self._placed[moment] = self._timeline.clock.elapsed() - self._timeline.age_of(moment)
        return self._placed[moment]

    def _start_of(self, process: Process) -> float:
        return self._starts.setdefault(process, process.started)

    def _last_typed(self, members: Members, usages: dict[str, Usage]) -> float | None:
        """Return when the user last prompted this agent, answered it or started it."""
        if members.began:
            return members.began
        typed_at = {session: usage.since for session, usage in usages.items() if usage.since}
        moments = []
        if own := members.own:
            process = own.process
            # To open an old conversation again is the user's doing too.
            if process and (own.id in typed_at or own.is_headless):
                moments.append(self._start_of(process))
            if own.id in typed_at:
                moments.append(typed_at[own.id])
        if runner := members.runner:
            moments.append(self._typed_at(runner, members.rounds))
        for member in members.rounds:
            process, moment = member.process, typed_at.get(member.id)
            if process and moment and self._place(moment) > self._place(self._start_of(process)) + _START_UP:
                moments.append(moment)
        if moments or members.own:
            return max(moments, key=self._place, default=None)
        return min(typed_at.values(), key=self._place, default=None)

    def _typed_at(self, runner: Runner, rounds: Sequence[Session]) -> float:
        """Return when a runner began. For a loop at a prompt, that is when its shell last read a line."""
        if runner.kind != "prompt":
            return self._start_of(runner.process)
        processes = [*(runner.agents[:1] or [runner.process]), *(session.process for session in rounds)]
        present_round = max(map(self._start_of, filter(None, processes)), key=self._place)
        read_at = job_control.last_input(runner.process.terminal())
        if read_at is None:
            return present_round
        typed_at = max(self._start_of(runner.process), read_at, key=self._place)
        if self._place(present_round) < self._place(typed_at) + _TYPING_BLUR:
            return present_round  # Whatever ran before it may have been typed by itself.
        return typed_at


class Prices:
    def __init__(self, settings: Settings) -> None:
        self._own: Mapping[str, Price] = settings.prices or {}

    def cost(self, spent: Spent) -> float | None:
        """Return None if a call's model has no price."""
        return None if self.unpriced(spent) else self.known_cost(spent)

    def total(self, spent: Spent) -> float | None:
        """Add up the calls that have a price. Return None if there are only others."""
        return self.known_cost(spent) or self.cost(spent)

    def known_cost(self, spent: Spent) -> float:
        """Add up the calls that have a price. The whole cost is at least this."""
        return round(sum(self._cost_of(*calls) or 0 for calls in alike_calls(spent)), 9)

    def unpriced(self, spent: Spent) -> list[str]:
        models = {calls[0] for calls in alike_calls(spent) if self._cost_of(*calls) is None}
        return sorted(model or "a model that the client does not name" for model in models)

    def _cost_of(self, model: str, calls: int, tokens: Tokens) -> float | None:
        price = self._own.get(model) or (None if model else self._own.get("unnamed"))
        if price is None:
            return _list_price(model, calls, tokens) if model else None
        read, write = (
            price.input if each is None else each for each in (price.cache_read, price.cache_write)
        )
        rates = (price.input, read, write, write, price.output)
        return sum(rate * amount for rate, amount in zip(rates, tokens, strict=True)) / 1e6


@functools.lru_cache(maxsize=1024)
def _list_price(model: str, calls: int, tokens: Tokens) -> float | None:
    from genai_prices import Usage, calc_price  # That takes longer than a whole cancel.

    mean = Tokens(*(round(amount / calls) for amount in tokens))
    usage = Usage(
        input_tokens=sum(mean) - mean.output,
        cache_read_tokens=mean.cache_read,
        cache_write_tokens=mean.cache_write + mean.cache_write_1h,
        cache_write_1h_tokens=mean.cache_write_1h,
        output_tokens=mean.output,
    )
    for name in (model, model.rpartition("/")[2]):  # some clients put a provider before it
        with contextlib.suppress(LookupError):
            return float(calc_price(usage, name).total_price) * calls
    return None


def past_runs(
    runtime: Runtime, drivers: Drivers, since: float, notes: list[str]
) -> Iterator[tuple[Driver, PastRun]]:
    """Yield each conversation that has made a call. What cannot be read goes into `notes`."""
    span = Span(since, runtime.clock.now())
    for client in runtime.adapters.clients:
        if not ((client.driver or client.rows) and home_of(runtime, client).is_dir()):
            continue
        try:
            driver = drivers.setdefault(client.name, driver_of(runtime, client))
            yield from ((driver, run) for run in driver.past_runs(span) if run.usage.calls)
        except Exception as error:
            crash_log.record_if_unexpected(runtime.state_folder, f"reading {client.name}", error)
            notes.append(f"The runs of {client.title} could not all be read ({crash_log.describe(error)}).")


def spent_today(runtime: Runtime, drivers: Drivers, notes: list[str]) -> spending.Spent:
    """Add up the calls of all agents since local midnight, ended ones too."""
    midnight = datetime.fromtimestamp(runtime.clock.now()).replace(hour=0, minute=0, second=0, microsecond=0)
    runs = past_runs(runtime, drivers, midnight.timestamp(), notes)
    return spending.added(run.usage.spent for _, run in runs)


def unpriced_note(prices: Prices, spent: spending.Spent) -> list[str]:
    models = prices.unpriced(spent)
    return [f"Not in the total, as omx has no price for it: {some_of(models)}."] if models else []
