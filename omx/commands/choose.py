"""Chooses the session that a command is about, with the user's help where several could be meant."""

from collections.abc import Sequence

from omx.command_lines import Commands
from omx.commands.options import Chooser
from omx.observe.project_snapshot import ProjectSnapshot
from omx.observe.records import Record
from omx.plan.candidates import Candidate, active_candidates, ended_candidates, infer_scope
from omx.plan.request import Request
from omx.plan.scope import Scope, stated_scopes
from omx.report.results import Choice


class ChoiceNeeded(Exception):
    def __init__(self, choices: list[Choice]) -> None:
        self.choices = choices


def choose_scopes(
    snapshot: ProjectSnapshot, request: Request, verb: Sequence[str], ask: Chooser | None
) -> list[Scope]:
    """Return a scope for each host. The hosts for which the caller states none pool their sessions.

    `verb` is the command. Where nothing is active, any but `cancel` has a use for ended records too.
    """
    stated = stated_scopes(snapshot.hosts, request, snapshot.caller)
    unsettled = []
    for host, scope in zip(snapshot.hosts, stated, strict=True):
        if scope is None:
            unsettled.append(host)

    candidates = active_candidates(unsettled, request.modes)
    if verb[0] != "cancel":
        candidates = [candidate for candidate in candidates if candidate.kind == "session"]
        candidates = candidates or ended_candidates(unsettled, request.modes)
    pooled = choose_scope(snapshot, candidates, [*verb, *request.modes], ask)
    return [scope or pooled for scope in stated]


def choose_scope(
    snapshot: ProjectSnapshot, candidates: Sequence[Candidate], words: Sequence[str], ask: Chooser | None
) -> Scope:
    """Infer the scope, or else ask. Raises ChoiceNeeded with a command that begins with `words` for each."""
    allowed = list(candidates)
    if any(candidate.has_other_owner for candidate in candidates) and snapshot.caller.is_inside_a_client():
        allowed = [candidate for candidate in candidates if not candidate.has_other_owner]
        if not allowed:  # even what names no session is likelier the other client's than the caller's
            return Scope("nothing", how="default")
    if scope := infer_scope(allowed):
        return scope

    choices = [_describe(candidate, snapshot.commands, words) for candidate in candidates]
    choices.sort(key=lambda choice: choice.age_seconds)
    picked = ask(choices) if ask else None
    if picked is None:
        raise ChoiceNeeded(choices)
    if picked.session:
        return Scope("session", picked.session, "chosen")
    return Scope("team", picked.team, "chosen")


def _describe(candidate: Candidate, commands: Commands, words: Sequence[str]) -> Choice:
    hosts, modes, ages, task = [], [], [], None
    for snapshot, item in candidate.loops:
        hosts.append(snapshot.adapter.name)
        modes.append(item.name if isinstance(item, Record) else f"team {item.name}")
        ages.append(snapshot.age_of(item))
        task = task or snapshot.task_of(item)
    hosts = list(dict.fromkeys(hosts))
    if len(hosts) == 1:
        words = [*words, "--host", *hosts]
    return Choice(
        session=candidate.name if candidate.kind == "session" else None,
        team=candidate.name if candidate.kind == "team" else None,
        hosts=hosts,
        modes=list(dict.fromkeys(modes)),
        age_seconds=min(ages),
        stale=candidate.is_stale,
        task=task,
        command=commands.line(*words, f"--{candidate.kind}", candidate.name),
    )
