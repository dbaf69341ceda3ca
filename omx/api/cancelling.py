"""A cancel from end to end: observe, plan, apply, and verify by observing and planning again."""

import math
from collections.abc import Sequence
from dataclasses import replace

from omx.api import unfinished
from omx.api.call import Call, Directory, Options
from omx.api.choosing import ChoiceNeeded, choose_scopes
from omx.api.report import Report
from omx.api.reporting import choice_report, has_doubts, orphans_report, write_report
from omx.apply.executor import Executor
from omx.apply.footprint import save_ahead
from omx.apply.operation import Operation
from omx.apply.runner import Outcome, Runner
from omx.apply.store import Store
from omx.apply.turn import Turn
from omx.errors import OmxError, UsageError
from omx.observe.orphans import Leftovers
from omx.observe.writers import await_writers
from omx.plan.context import Context
from omx.plan.intent import select
from omx.plan.planner import plan, signal_tasks
from omx.plan.request import Request
from omx.plan.steps import EndRecord, Task
from omx.plan.teams import leftover_tasks

_ROUNDS = 5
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
        grace = 0 if force else call.site.settings.grace
    names = (modes,) if isinstance(modes, str) else tuple(modes)
    answers = tuple(responded), tuple(unresponsive)
    request = Request(names, team, ownerless, force, all, False, grace, *answers)
    return (
        Cancellation(call, request).foresee()
        if dry_run
        else Cancellation(call, request).run(undoable=undoable)
    )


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
    runner = Runner() if dry_run else Executor(Store(call.site, None), Turn(call.site, []))
    first = snapshots = call.look(thorough=True)
    for _ in range(_ROUNDS):
        found: dict[str, Task] = {}
        for snapshot in snapshots:  # by pid, as a worker known only by its argument is every host's
            named = (each for each in snapshot.leftovers.orphans if team_name in (None, each.team))
            found |= {
                task.key[2]: task for task in leftover_tasks(snapshot.adapter.name, Leftovers(tuple(named)))
            }
        if not (
            tasks := [
                task for task in runner.pending(list(found.values())) if task.key not in runner.outcomes
            ]
        ):
            break
        runner.run(tasks)
        snapshots = first if dry_run else call.look(thorough=True)
    else:
        _give_up(runner, tasks)
    return replace(orphans_report(call, first, runner, team_name), dry_run=dry_run)


class Cancellation:
    def __init__(self, call: Call, request: Request) -> None:
        _check(call, request)
        self.call, self.notes = call, call.notes
        if call.is_worker and request.force:  # the host's hook tells every model to retry with it
            request = request._replace(force=False)
            self.notes.append("--force was ignored, as a team's worker never resets.")
        self.request = request
        self.continued: Operation | None = None

    def foresee(self) -> Report:
        try:
            contexts = self._begin()
        except ChoiceNeeded as needed:
            return replace(choice_report(self.call, needed.choices), dry_run=True)
        runner = Runner()
        runner.run(_plans(contexts))
        after = [context.without(_ended(runner)) for context in contexts]
        runner.run(self._signals(after, runner))
        return replace(write_report(self.call, contexts, after, runner, self.notes), dry_run=True)

    def run(self, *, undoable: bool = True) -> Report:
        call = self.call
        try:
            contexts = self._begin()
        except ChoiceNeeded as needed:
            return choice_report(call, needed.choices)
        tasks = _plans(contexts)
        foreseen = Runner()
        foreseen.run(tasks)
        if not (foreseen.has_effect or self.continued or _has_empty_folder(contexts)):
            return write_report(call, contexts, contexts, foreseen, self.notes)

        if self.continued:
            call.journal.tidy_up()
        operation = self._open(contexts, tasks) if undoable else None
        with call.recording(operation) as store:
            with Turn(call.site, [root for each in call.workspaces for root in each.roots]) as turn:
                executor = Executor(store, turn)
                after = self._apply(executor, contexts, tasks)
                executor.run(self._signals(after, executor))
            report = write_report(call, contexts, after, executor, self.notes)
            if operation:
                operation.header.summary = (
                    report.summary if store.changed else operation.header.summary or report.summary
                )
                operation.header.status = "unfinished" if executor.has_failed else "done"
        if operation and operation.folder.exists():
            report.operation, report.undo_command = operation.header.id, call.commands.line("undo")
        return report

    def _begin(self) -> list[Context]:
        call, request = self.call, self.request
        is_wide = request.all or (request.force and not any(map(call.known_sessions, call.adapters)))
        verb = ("state", "clear") if request.clear else ("cancel",)
        earlier = unfinished.find(call, request)
        snapshots = call.look(thorough=is_wide, noted=earlier.teams if earlier else None)
        if earlier and not earlier.still_applies(call, snapshots, request):
            earlier = None
        scopes = earlier.scopes if earlier else choose_scopes(call, snapshots, request, verb)
        intents = [
            select(snapshot, scope, request, call.caller(snapshot), call.commands)
            for snapshot, scope in zip(snapshots, scopes, strict=True)
        ]
        if earlier:
            self.continued = earlier.operation if earlier.covers(intents) else None
            intents = earlier.joined(call, intents)
        return [
            Context(each, intent, request, call.commands)
            for each, intent in zip(snapshots, intents, strict=True)
        ]

    def _open(self, contexts: list[Context], tasks: list[Task]) -> Operation:
        call = self.call
        hosts = list(dict.fromkeys(task.key[0] for task in tasks))

        def prepare(operation: Operation) -> None:
            header = operation.header
            sessions = [target.owner for context in contexts for target in context.intent.targets]
            sessions += [call.caller(context.snapshot).session for context in contexts]
            sessions += [name for adapter in call.adapters for name in call.inherited_sessions(adapter)]
            header.request = unfinished.identity(call, self.request)
            header.hosts = list(dict.fromkeys([*header.hosts, *hosts]))
            header.sessions = list(dict.fromkeys([*header.sessions, *filter(None, sessions)]))
            operation.attach("intent.json", [context.intent for context in contexts])
            save_ahead(operation, tasks, call.site.progress)

        if self.continued and call.journal.reopen(self.continued, prepare):
            return self.continued
        kind = "clear" if self.request.clear else "cancel"
        top = next(
            (each.project.top for each in call.workspaces if each.adapter.name in hosts), call.site.cwd
        )
        return call.journal.begin(kind, top, prepare)

    def _apply(self, executor: Executor, contexts: list[Context], tasks: list[Task]) -> list[Context]:
        """Apply, look again, and end what has come back. Returns the last look."""
        call = self.call
        for _ in range(_ROUNDS):
            executor.run(tasks)
            self._await_writers(executor, tasks)
            noted = {context.intent.host: context.intent.teams for context in contexts}
            snapshots = call.look(thorough=any(each.clears_workspace for each in contexts), noted=noted)
            contexts = [context.next_round(each) for context, each in zip(contexts, snapshots, strict=True)]
            if not (tasks := executor.pending(_plans(contexts))):
                break
        else:
            _give_up(executor, tasks)
        return contexts

    def _await_writers(self, executor: Executor, tasks: list[Task]) -> None:
        for workspace in self.call.workspaces:
            name, rule = workspace.adapter.name, workspace.adapter.records.write_back
            done = [task for task in tasks if task.key[0] == name and not executor.is_lost(task.key)]
            paths = [step.record.path for task in done for step in task.steps if isinstance(step, EndRecord)]
            if rule and paths and (writers := await_writers(self.call.site, workspace, rule, paths)):
                task = Task((name, None, "the host's hook"), "it can write a mode back", ())
                error = f"The host's hook has not finished ({', '.join(writers)}), and may write a mode back."
                executor.outcomes[task.key] = Outcome(task, "failed", f"{error} Run the command again.")

    def _signals(self, contexts: list[Context], runner: Runner) -> list[Task]:
        if runner.has_failed or any(each.task.errors for each in runner.outcomes.values()):
            return []
        changed = {path for outcome in runner.outcomes.values() for path in outcome.paths}
        changed |= {change.path for change in self.continued.history().changes} if self.continued else set()
        tasks = []
        for context in (context for context in contexts if not has_doubts(context)):
            ended = [
                (each.name, run.path)
                for each in context.intent.targets
                for run in each.runs
                if run.path in changed
            ]
            roots = [
                root
                for root in context.snapshot.workspace.roots
                if any(root.holds(path) for _, path in ended)
            ]
            tasks += signal_tasks(context, [name for name, _ in ended], roots)
        return tasks


def _plans(contexts: Sequence[Context]) -> list[Task]:
    return [task for context in contexts for task in plan(context)]


def _has_empty_folder(contexts: Sequence[Context]) -> bool:
    listings = (
        listing for each in contexts if each.clears_workspace for listing in each.snapshot.listing.values()
    )
    return any(not names for listing in listings for names in listing.values())


def _ended(runner: Runner) -> list[Task]:
    return [outcome.task for outcome in runner.outcomes.values() if outcome.status == "done"]


def _give_up(runner: Runner, tasks: Sequence[Task]) -> None:
    for task in tasks:
        error = f"{task.key[2]} came back each time that it was ended. Something keeps writing it."
        outcome = runner.outcomes.setdefault(task.key, Outcome(task))
        outcome.status, outcome.error = "failed", error


def check_modes(call: Call, modes: Sequence[str]) -> None:
    valid = list(dict.fromkeys(name for adapter in call.adapters for name in adapter.mode_named))
    if unknown := [name for name in modes if name not in valid]:
        raise UsageError(f"There is no mode {unknown[0]!r}. The modes are: {', '.join(valid)}.")


def _check(call: Call, request: Request) -> None:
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
