"""`cancel` and `orphans`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from omx.apply.root_lock import RootLock
from omx.apply.run import ROUNDS, PlanWalker
from omx.apply.steps import Executor
from omx.apply.store import Store
from omx.commands.call import Call, Directory, Options
from omx.commands.cancellation import Cancellation
from omx.errors import OmxError, UsageError
from omx.observe.teams.orphans import Leftovers
from omx.plan.request import Request
from omx.plan.teams import leftover_tasks
from omx.report.build import orphans_report
from omx.report.results import Report

_NOT_FOR_WORKERS = "A team's worker does not {}. Its leader can, and so can any other terminal."


def cancel(
    modes: str | Sequence[str] = (),
    *,
    host: str | None = None,
    session: str | None = None,
    team: str | None = None,
    ownerless: bool = False,
    force: bool = False,
    all: bool = False,
    dry_run: bool = False,
    grace: float | None = None,
    responded: Sequence[str] = (),
    unresponsive: Sequence[str] = (),
    undoable: bool = True,
    cwd: Directory = None,
    options: Options | None = None,
) -> Report:
    """End these modes, or everything active in the scope. What fails is in the report's `errors`.

    Raises UsageError for a wrong request, and OmxError if nothing could be tried.
    """
    call = Call(host, session, cwd, options, every_host=all)
    if grace is not None and not 0 <= grace < math.inf:
        raise UsageError("--grace takes a number of seconds, 0 or more.")
    if grace is None:
        grace = 0 if force else call.runtime.settings.grace
    names = (modes,) if isinstance(modes, str) else tuple(modes)
    request = Request(
        modes=names,
        team=team,
        ownerless=ownerless,
        force=force,
        all=all,
        grace=grace,
        responded=tuple(responded),
        unresponsive=tuple(unresponsive),
    )
    check_request(call, request)
    cancellation = Cancellation(call, request)
    return cancellation.foresee() if dry_run else cancellation.run(undoable=undoable)


def orphans(
    *,
    host: str | None = None,
    team_name: str | None = None,
    dry_run: bool = False,
    cwd: Directory = None,
    options: Options | None = None,
) -> Report:
    """End this workspace's workers whose team no longer has a record."""
    call = Call(host, None, cwd, options)
    if team_name == "":
        raise UsageError("--team-name is empty.")
    if call.is_worker and not dry_run:
        raise OmxError(_NOT_FOR_WORKERS.format("end other workers"))
    walker = PlanWalker() if dry_run else Executor(Store(call.runtime, None), RootLock(call.runtime, []))
    first = snapshots = call.look(thorough=True)
    for _ in range(ROUNDS):
        tasks = []
        for snapshot in snapshots:
            named = tuple(each for each in snapshot.leftovers.orphans if team_name in (None, each.team))
            tasks += leftover_tasks(snapshot.adapter.name, Leftovers(named))
        if not (tasks := [task for task in tasks if task.key not in walker.outcomes]):
            break
        walker.run(tasks)
        snapshots = first if dry_run else call.look(thorough=True)
    else:
        walker.give_up(tasks)
    return replace(orphans_report(call, first, walker, team_name), dry_run=dry_run)


def check_modes(call: Call, modes: Sequence[str]) -> None:
    valid = list(dict.fromkeys(name for adapter in call.adapters for name in adapter.mode_named))
    if unknown := [name for name in modes if name not in valid]:
        raise UsageError(f"There is no mode {unknown[0]!r}. The modes are: {', '.join(valid)}.")


def check_request(call: Call, request: Request) -> None:
    if not request.all:
        call.check_variables()
    check_modes(call, request.modes)
    if request.team == "":
        raise UsageError("--team is empty.")
    if request.team is not None and (request.all or request.ownerless):
        raise UsageError("--team selects one team, so it does not go with --all or --ownerless.")
    if request.ownerless and (request.all or call.session is not None):
        raise UsageError(
            "--ownerless selects what no session owns, so it does not go with --all or --session."
        )
    if call.is_worker and (request.all or request.team is not None):
        raise OmxError(_NOT_FOR_WORKERS.format("reset the workspace" if request.all else "stop a team"))
