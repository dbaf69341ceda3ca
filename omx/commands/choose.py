"""Settling on a scope, with the user's help where several sessions could be meant."""

from collections.abc import Callable, Sequence

from omx.commands.call import Call
from omx.observe import fields
from omx.observe.records import Record
from omx.observe.snapshot import Snapshot
from omx.observe.teams.config import Team
from omx.plan.request import Request
from omx.plan.scope import Candidate, Scope, candidates, concerned, infer_scope, sessions_with, stated_scope
from omx.report.results import Choice
from omx.text import shorten


class ChoiceNeeded(Exception):
    def __init__(self, choices: list[Choice]) -> None:
        self.choices = choices


def choose_scopes(
    call: Call, snapshots: Sequence[Snapshot], request: Request, verb: Sequence[str]
) -> list[Scope]:
    """One scope for each host. Hosts whose caller does not settle it pool their sessions.

    `verb` is the command. Any but `cancel` has a use for ended records too, where nothing is active.
    """
    stated = [stated_scope(request, call.caller(snapshot)) for snapshot in snapshots]
    if call.session is not None:
        meant = concerned(snapshots, call.session)
        stated = [
            Scope("nothing") if scope and scope.session and not is_meant else scope
            for scope, is_meant in zip(stated, meant, strict=True)
        ]
    unsettled = [snapshot for snapshot, scope in zip(snapshots, stated, strict=True) if scope is None]

    def command(host: list[str], candidate: Candidate) -> str:
        return call.commands.line(*verb, *request.modes, *host, f"--{candidate.kind}", candidate.name)

    among = candidates(unsettled)
    if verb[0] != "cancel":
        among = [each for each in among if each.kind == "session"] or sessions_with(unsettled, request.modes)
    pooled = choose(call, among, command)
    return [scope or pooled for scope in stated]


def choose(call: Call, among: Sequence[Candidate], command: Callable[[list[str], Candidate], str]) -> Scope:
    if scope := infer_scope(among):
        return scope
    choices = sorted((_describe(each, command) for each in among), key=lambda choice: choice.age_seconds)
    picked = call.options.choose(choices) if call.options.choose else None
    if picked is None:
        raise ChoiceNeeded(choices)
    return Scope("session" if picked.session else "team", picked.session or picked.team, "chosen")


def task_of(snapshot: Snapshot, item: Record | Team) -> str | None:
    form = snapshot.adapter.records
    task = fields.first_text(item.data, form.task, form.nested)
    return shorten(task) if task else None


def _describe(candidate: Candidate, command: Callable[[list[str], Candidate], str]) -> Choice:
    found = candidate.found
    hosts = list(dict.fromkeys(snapshot.adapter.name for snapshot, _ in found))
    names = (item.name if isinstance(item, Record) else f"team {item.name}" for _, item in found)
    return Choice(
        session=candidate.name if candidate.kind == "session" else None,
        team=candidate.name if candidate.kind == "team" else None,
        hosts=hosts,
        modes=list(dict.fromkeys(names)),
        age_seconds=max(0, int(min(snapshot.now - item.touched for snapshot, item in found))),
        stale=candidate.is_stale,
        task=next(filter(None, (task_of(*each) for each in found)), None),
        command=command(["--host", *hosts] if len(hosts) == 1 else [], candidate),
    )
