"""Sums up what the agents have done since some moment, from their transcripts and omx's journal."""

import contextlib
from datetime import datetime

from omx.agents.usage import LIST_PRICES, Prices, past_runs, unpriced_note
from omx.clients import spending
from omx.clients.driver import Driver, Session
from omx.clients.protocol import PastRun
from omx.errors import Unreadable, UsageError
from omx.journal.folder import operations_since
from omx.journal.operation import Operation
from omx.options import Options, make_runtime
from omx.results.status import RunsReport, RunStatus
from omx.sessions.observe import Drivers, list_sessions
from omx.system.processes import ProcessTable
from omx.text import seconds_in, shorten, timestamp

_WRITTEN_AFTER_A_STOP = 70  # a command may finish, and a client may write a last row


def report(*, since: str | float = "24h", options: Options | None = None) -> RunsReport:
    """List each run since then. `since` is a time such as "12h", its seconds, or a date."""
    runtime = make_runtime(options)._replace(glances=True)
    moment = _moment(since, runtime.clock.now())
    result = RunsReport(timestamp(moment), notes=list(runtime.warnings))
    prices, drivers = Prices(runtime.settings), Drivers()
    listed = list_sessions(runtime, ProcessTable(), drivers)
    operations = operations_since(runtime.state_folder / "journal", moment)
    cancels = [each for each in operations if (each.header.kind, each.header.status) == ("cancel", "done")]
    cancels.sort(key=lambda each: each.started)
    runs = sorted(
        past_runs(runtime, drivers, moment, result.notes), key=lambda each: each[1].usage.since or 0
    )
    for driver, run in runs:
        stops = [each for each in cancels if run.session in each.header.sessions]
        result.runs.append(_status(driver, run, listed.with_id(run.session), stops, prices))
    spent = spending.added(run.usage.spent for _, run in runs)
    result.calls = sum(run.calls for run in result.runs)
    result.tokens = sum(run.tokens for run in result.runs)
    result.cost = prices.total(spent)
    result.notes += [*unpriced_note(prices, spent), *[LIST_PRICES] * bool(runs)]
    return result


def _moment(since: str | float, now: float) -> float:
    with contextlib.suppress(ValueError):
        return max(0, now - seconds_in(since if isinstance(since, str) else f"{since:f}s"))
    with contextlib.suppress(ValueError, OverflowError):
        if 0 <= (moment := datetime.fromisoformat(str(since)).timestamp()) <= now:
            return moment
    raise UsageError(
        f"--since is {shorten(repr(since))}, but it should be a time such as 12h, or a past date such as"
        " 2027-01-01 or 2027-01-01T22:00."
    )


def _status(
    driver: Driver, run: PastRun, live: Session | None, stops: list[Operation], prices: Prices
) -> RunStatus:
    began, task, outcome = run.usage.since or run.written_at, None, "ended"
    with contextlib.suppress(OSError, Unreadable):
        task = run.task()
    stop = stops[-1] if stops and run.written_at < stops[-1].started + _WRITTEN_AFTER_A_STOP else None
    if live and live.goes_on:
        outcome, stop = "running", None
    elif stop or live:
        outcome = "stopped" if stop else "waiting"
    folder = live.folder if live else run.folder
    return RunStatus(
        client=driver.client.name,
        session=run.session,
        project=str(folder) if folder else None,
        task=task and shorten(task, 200),
        started_at=timestamp(began),
        seconds=max(0, int(run.written_at - began)),
        calls=run.usage.calls or 0,
        tokens=run.usage.tokens,
        cost=prices.cost(run.usage.spent),
        outcome=outcome,
        reason=stop.header.summary if stop else None,
        command=None if live else driver.command_to_open(run.session),
        earlier_stops=[each.header.summary for each in stops if each is not stop],
    )
