"""A cancel from end to end: observe, plan, apply, and verify by observing and planning again."""

from collections.abc import Sequence
from dataclasses import replace

from omx.apply.await_hooks import await_hooks
from omx.apply.planned_paths import save_ahead
from omx.apply.root_lock import RootLock
from omx.apply.run import ROUNDS, Outcome, PlanWalker
from omx.apply.steps import Executor
from omx.apply.store import clear_dead_locks
from omx.commands import retry
from omx.commands.call import Call
from omx.commands.choose import ChoiceNeeded, choose_scopes
from omx.journal.operation import Operation
from omx.plan.context import Context
from omx.plan.planner import plan, signal_tasks
from omx.plan.request import Request
from omx.plan.steps import EndRecord, Task
from omx.plan.targets import select
from omx.report.build import choice_report, write_report
from omx.report.results import Report
from omx.report.still_active import doubts


class Cancellation:
    def __init__(self, call: Call, request: Request) -> None:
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
        walker = PlanWalker()
        walker.run(_plans(contexts))
        after = [context.without(_ended(walker)) for context in contexts]
        walker.run(self._signals(after, walker))
        return replace(write_report(self.call, contexts, after, walker, self.notes), dry_run=True)

    def run(self, *, undoable: bool = True) -> Report:
        call = self.call
        try:
            contexts = self._begin()
        except ChoiceNeeded as needed:
            return choice_report(call, needed.choices)
        tasks = _plans(contexts)
        foreseen = PlanWalker()
        foreseen.run(tasks)
        if not (foreseen.has_effect or self.continued or _has_empty_folder(contexts)):
            return write_report(call, contexts, contexts, foreseen, self.notes)

        if self.continued:
            clear_dead_locks(call.runtime, call.journal)
        operation = self._open(contexts, tasks) if undoable else None
        with call.recording(operation) as store:
            with RootLock(
                call.runtime, [root for each in call.all_roots for root in each.roots]
            ) as root_lock:
                executor = Executor(store, root_lock)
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
        earlier = retry.find(call, request)
        snapshots = call.look(thorough=is_wide, noted=earlier.teams if earlier else None)
        if earlier and earlier.settles_scope(call, snapshots):
            scopes = earlier.scopes
        else:
            scopes = choose_scopes(call, snapshots, request, verb)
        selections = [
            select(snapshot, scope, request, call.caller(snapshot), call.commands)
            for snapshot, scope in zip(snapshots, scopes, strict=True)
        ]
        if earlier and earlier.is_retried(call, snapshots, scopes, request):
            self.continued = earlier.operation if earlier.covers(selections) else None
            selections = earlier.joined(call, selections)
        return [
            Context(each, selection, request, call.commands)
            for each, selection in zip(snapshots, selections, strict=True)
        ]

    def _open(self, contexts: list[Context], tasks: list[Task]) -> Operation:
        call = self.call
        hosts = list(dict.fromkeys(task.key[0] for task in tasks))

        def prepare(operation: Operation) -> None:
            header = operation.header
            sessions = [target.owner for context in contexts for target in context.selection.targets]
            sessions += [call.caller(context.snapshot).session for context in contexts]
            sessions += [name for adapter in call.adapters for name in call.inherited_sessions(adapter)]
            header.request = retry.identity(call, self.request)
            header.hosts = list(dict.fromkeys([*header.hosts, *hosts]))
            header.sessions = list(dict.fromkeys([*header.sessions, *filter(None, sessions)]))
            operation.attach("intent.json", [context.selection for context in contexts])
            save_ahead(operation, tasks, call.runtime.progress)

        if self.continued and call.journal.reopen(self.continued, prepare):
            return self.continued
        kind = "clear" if self.request.clear else "cancel"
        top = next((each.project.top for each in call.all_roots if each.adapter.name in hosts), call.cwd)
        return call.journal.begin(kind, top, prepare)

    def _apply(self, executor: Executor, contexts: list[Context], tasks: list[Task]) -> list[Context]:
        """Apply, look again, and end what has come back. Returns the last look."""
        call = self.call
        for _ in range(ROUNDS):
            executor.run(tasks)
            if operation := executor.store.operation:
                # So that the caller's next undo takes it. Loading every adapter fits into the wait below.
                inside = (name for names in call.sessions_inside().values() for name in names)
                operation.header.sessions = list(dict.fromkeys([*operation.header.sessions, *inside]))
            self._await_writers(executor, tasks)
            noted = {context.selection.host: context.selection.teams for context in contexts}
            snapshots = call.look(thorough=any(each.resets_project for each in contexts), noted=noted)
            contexts = [context.next_round(each) for context, each in zip(contexts, snapshots, strict=True)]
            if not (tasks := executor.pending(_plans(contexts))):
                break
        else:
            executor.give_up(tasks)
        return contexts

    def _await_writers(self, executor: Executor, tasks: list[Task]) -> None:
        since = executor.store.changed_at  # so that two hosts' waits overlap
        for host_roots in self.call.all_roots:
            name, rule = host_roots.adapter.name, host_roots.adapter.records.write_back
            done = [task for task in tasks if task.key[0] == name and not executor.is_lost(task.key)]
            paths = [step.record.path for task in done for step in task.steps if isinstance(step, EndRecord)]
            if rule and paths and (writers := await_hooks(self.call.runtime, host_roots, rule, paths, since)):
                task = Task((name, None, "the host's hook"), "it can write a mode back", ())
                error = f"The host's hook has not finished ({', '.join(writers)}), and may write a mode back."
                executor.outcomes[task.key] = Outcome(task, "failed", f"{error} Run the command again.")

    def _signals(self, contexts: list[Context], walker: PlanWalker) -> list[Task]:
        if walker.has_failed or any(each.task.errors for each in walker.outcomes.values()):
            return []
        changed = {path for outcome in walker.outcomes.values() for path in outcome.paths}
        changed |= {change.path for change in self.continued.history().changes} if self.continued else set()
        tasks = []
        for context in (
            context for context in contexts if not (context.snapshot.host_roots.errors or doubts(context))
        ):
            ended = [
                (each.name, run.path)
                for each in context.selection.targets
                for run in each.runs
                if run.path in changed
            ]
            roots = [
                root
                for root in context.snapshot.host_roots.roots
                if any(root.holds(path) for _, path in ended)
            ]
            tasks += signal_tasks(context, [name for name, _ in ended], roots)
        return tasks


def _plans(contexts: Sequence[Context]) -> list[Task]:
    return [task for context in contexts for task in plan(context)]


def _has_empty_folder(contexts: Sequence[Context]) -> bool:
    listings = (
        listing for each in contexts if each.resets_project for listing in each.snapshot.listing.values()
    )
    return any(not names for listing in listings for names in listing.values())


def _ended(walker: PlanWalker) -> list[Task]:
    return [outcome.task for outcome in walker.outcomes.values() if outcome.status == "done"]
