"""Sets the limits that hold by themselves, and says whether they do."""

import contextlib

from omx import background
from omx.adapter.client import Client
from omx.agents.meter import Meter, status_of
from omx.agents.usage import LIST_PRICES, Prices, spent_today, unpriced_note
from omx.errors import OmxError, UsageError, explain
from omx.install.clients import is_installed
from omx.install.prompt_hook import PromptHook
from omx.options import Options, make_runtime
from omx.project.caller import refuse_worker
from omx.project.search import Search
from omx.results.status import LimitsStatus, Unprotected
from omx.runners.holds import held_status, read_holds, release_hold
from omx.runtime import Runtime
from omx.settings import load_settings, settings_file
from omx.system import documents
from omx.system.command_lines import Commands
from omx.system.processes import ProcessTable
from omx.text import dollars, some_of
from omx.watch.events import gap_in_protection
from omx.watch.limits import Limits, as_written, change_limits, parse_option, stored_limits

Amount = str | float | None
_CLOSING = (
    "Where nothing gentler works, omx closes a client whose calls still grow, once its terminal has had no"
    " input for ten minutes. The conversation is kept."
)


def limits(
    *,
    max_time: Amount = None,
    max_calls: Amount = None,
    max_tokens: Amount = None,
    max_cost: Amount = None,
    daily_cost: Amount = None,
    notify: str | None = None,
    off: bool = False,
    options: Options | None = None,
) -> LimitsStatus:
    """Change the limits that are given, and keep the others. "none" lifts one. Raises UsageError."""
    runtime = make_runtime(options)
    given = {"max_time": max_time, "max_calls": max_calls, "max_tokens": max_tokens, "max_cost": max_cost}
    given |= {"daily_cost": daily_cost, "notify": notify}
    changes = {name: as_written(name, value) for name, value in given.items() if value is not None}
    for name, value in changes.items():
        parse_option(name, value)
    if off and changes:
        raise UsageError("--off ends all limits, so it goes with no other option.")
    if off or changes:
        refuse_worker(runtime, "change the limits")
    if off:
        return LimitsStatus("No limit is set, and the background watch has ended.", notes=turn_off(runtime))
    blindness = background.why_blind(runtime.home)  # asked first, since a write to HOME hides the sign
    if changes:
        change_limits(changes)
    return _status(runtime, blindness, was_changed=bool(changes))


def turn_off(runtime: Runtime) -> list[str]:
    """Remove the limits and end the watch, whatever the settings hold. Name what it has let go."""
    holds = list(read_holds(runtime))
    suspects = [suspect for hold in holds if not hold.reason for suspect in hold.alive]
    held = [held_status(suspect, Commands(runtime.program, suspect.folder)) for suspect in suspects]
    try:
        change_limits(None)
    finally:
        for hold in holds:
            release_hold(runtime, hold.name)
        background.stop(runtime)
    return [
        f"omx no longer holds {each.name}. If it is a loop, it goes on. To end it: {each.command}"
        for each in held
    ]


def _status(runtime: Runtime, blindness: str | None, *, was_changed: bool) -> LimitsStatus:
    settings = load_settings()
    stored, faults = stored_limits(settings)
    status = LimitsStatus("", *stored[:6], errors=faults)
    if stored.are_set:
        try:
            if blindness and not background.is_running(runtime):
                raise OmxError(blindness)
            background.start(runtime)
        except (OmxError, OSError) as error:
            status.errors.append(
                f"No limit is in force: {explain(error)}. Run `{runtime.program} limits` in a terminal."
            )
        watch = background.running_watch(runtime)
        status.pid, status.in_force = watch.pid if watch else None, background.is_running(runtime)
        followed = documents.peek(background.lock_file(runtime)).get("settings")
        if status.in_force and followed not in (None, str(settings_file())):
            status.in_force = False
            status.errors.append(
                f"These limits are not in force, since the one watch for this HOME follows {followed}"
            )
        _add_unprotected(runtime, status, stored)
        status.notes += [_CLOSING] * was_changed + _without_hook(runtime)
    elif faults and background.is_running(runtime):
        status.notes.append("The background watch keeps any limit that it read before.")
    prices, spent = Prices(settings), spent_today(runtime, {}, status.notes)
    status.cost_today = prices.total(spent)
    status.notes += [*unpriced_note(prices, spent), LIST_PRICES]
    status.summary, status.exit_code = _summary(runtime, stored), int(bool(status.errors))
    return status


def _summary(runtime: Runtime, stored: Limits) -> str:
    sentences = []
    if stored.in_words:
        sentences.append(f"An agent is stopped after {stored.in_words} since your last prompt.")
    if stored.daily_cost:
        sentences.append(
            f"Past {dollars(stored.daily_cost)} in a day, a typed prompt gets ten minutes and other runs end."
        )
    how = f"To set one: {runtime.program} limits --max-time 2h --max-cost 20"
    return " ".join(sentences) or f"No limit is set. {how}"


def _add_unprotected(runtime: Runtime, status: LimitsStatus, stored: Limits) -> None:
    machine, readings = Meter(runtime).read_machine(Search(runtime, runtime.home), ProcessTable())
    status.notes += machine.errors
    for reading in readings:
        if gap := gap_in_protection(reading, stored, may_close=True):
            status.unprotected.append(Unprotected(status_of(runtime, reading, stored.prices), gap))


def _without_hook(runtime: Runtime) -> list[str]:
    """Name the clients whose prompts would not start the watch again."""

    def revives(client: Client) -> bool:
        with contextlib.suppress(OmxError, OSError):
            return client.hook is not None and PromptHook(runtime, client, client.hook).sees_every_prompt()
        return False

    installed = [client for client in runtime.adapters.clients if is_installed(client, runtime.env)]
    titles = some_of([client.title for client in installed if not revives(client)])
    note = f"After a restart, any omx command starts the watch again. A prompt does not in: {titles}."
    return [note] if titles else []
