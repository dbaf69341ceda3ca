"""Reads `wire.jsonl`, the log of events that Kimi Code keeps for each agent of a session."""

from pathlib import Path
from typing import Literal, NamedTuple

from omx.clients import spending, transcripts
from omx.clients.protocol import Dialog, Loop
from omx.clients.spending import (
    Summary,
    Tokens,
    Usage,
)
from omx.clients.transcripts import Reader, Row, Span, text_of
from omx.errors import Unreadable
from omx.system import files

MAIN = "main"
_FIRST_ROW = 100  # a shorter log may not have its version yet
_TAIL = 4 * 1024 * 1024
_TYPED_ORIGINS = ("user", "skill_activation", "plugin_command")
_DIALOGS: dict[str, Dialog] = {"approval": "permission", "question": "question"}
_OF_A_PROMPT = ("typed", "typed_at", "input_at", "calls", "tokens")
_STOP_WORD_SECONDS = 3  # from its arrival in a turn until omx has ended that turn
_TOKEN_KINDS = {
    "input": "inputOther",
    "cache_read": "inputCacheRead",
    "cache_write": "inputCacheCreation",
    "output": "output",
}
_CALL = b'"usage.record"'
_EVENTS = (b'"type":"turn.', b'"type":"goal.', b'"type":"cron.', b'"type":"task.', b'"permission.set_mode"')
_DIALOG_EVENTS = b'"type":"interaction.'
_STEPS = (b'"type":"turn.', b'"llm.request"', _CALL, b'"tool.call"', b'"tool.result"')


class Shell(NamedTuple):
    command: str
    pid: int | None


class Activity(NamedTuple):
    """Says what a session has going on in the process that runs it now."""

    is_in_turn: bool
    turn_began: float
    typed: str | None
    typed_at: float
    never_asks: bool  # the permission mode that a headless run sets
    goal: Loop | None
    schedules: tuple[Loop, ...]
    agents: tuple[Loop, ...]
    shells: tuple[Shell, ...]
    waiting_for: Dialog | None = None
    is_partial: bool = False  # what came before the last prompt was not read

    @property
    def is_busy(self) -> bool:
        return self.is_in_turn or bool(self.agents)

    @property
    def loops(self) -> tuple[Loop, ...]:
        goals = (self.goal,) if self.goal else ()
        return (*goals, *self.schedules, *self.agents)


class Step(NamedTuple):
    """Says where an agent stands within its turn."""

    kind: Literal["asking", "answered", "tools", "between"]
    at: float
    tools: tuple[str, ...] = ()  # the names of those that have not returned


class Wires:
    """Reads sessions' wires, and no byte of one twice."""

    def __init__(self, *, glances: bool = False) -> None:
        self._summaries, self._glances = transcripts.Summaries(), glances

    def activity(self, folder: Path, since: float) -> Activity:
        """Read a session whose process started at `since`. Raises OSError or Unreadable.

        A turn, a goal or a task of an earlier process ended with it. Its schedules carry on.
        """
        summary = self._summary(folder)
        goal = summary.get("goal", {})
        has_goal = goal.get("is_active") and goal["at"] >= since
        agents, shells = [], []
        for task_id, task in summary.get("tasks", {}).items():
            if task["at"] < since:
                continue
            if task["kind"] == "agent":
                step = f"type /tasks, choose {task_id} and press S"
                agents.append(Loop("agent", task["text"] or task_id, end_with=step))
            elif task["kind"] == "process":
                shells.append(Shell(task["text"], task["pid"]))
        dialogs = [
            dialog for part in self._dialogs(folder, summary) for dialog in part.get("dialogs", {}).values()
        ]
        return Activity(
            is_in_turn=summary.get("is_in_turn", False) and summary["turn_began"] >= since,
            turn_began=summary.get("turn_began", 0),
            typed=summary.get("typed"),
            typed_at=summary.get("typed_at", 0),
            never_asks=summary.get("mode") == "auto",
            goal=Loop("goal", "goal", goal["text"], start_with="/goal resume", end_with="press Esc")
            if has_goal
            else None,
            schedules=tuple(_schedule_loop(*entry) for entry in summary.get("schedules", {}).items()),
            agents=tuple(agents),
            shells=tuple(shells),
            waiting_for=next((_DIALOGS[kind] for kind, at in dialogs if at >= since), None),
            is_partial="is_partial" in summary,
        )

    def usage(self, folder: Path, now: float) -> Usage | None:
        try:
            summary = self._summary(folder)
        except (OSError, Unreadable):
            return None
        since = summary.get("input_at")
        of_subagents = self._dialogs(folder, summary)[1:]
        answered_at = max((part.get("input_at", 0) for part in of_subagents), default=0)
        if (since or 0) < answered_at <= now:
            return spending.total_usage(
                self._work_in(folder, agents_of(folder), Span(answered_at, now)), answered_at
            )
        subagents = [agent for agent in agents_of(folder) if agent != MAIN]
        return spending.total_usage(
            [summary, *self._work_in(folder, subagents, Span(since or 0, now))], since
        )

    def last_typed(self, folder: Path) -> str | None:
        return self._summary(folder).get("typed")

    def usage_in(self, folder: Path, span: Span) -> Usage:
        """Count what the session's agents have done in that time, whoever prompted them."""
        return spending.usage_from_first_call(self._work_in(folder, agents_of(folder), span))

    def _work_in(self, folder: Path, agents: list[str], span: Span) -> list[Summary]:
        paths = [path_of(folder, agent) for agent in agents]
        return self._summaries.of_readable(filter(span.may_have_changed, paths), _calls_in(span))

    def _dialogs(self, folder: Path, main: Summary) -> list[Summary]:
        """Return the main agent's summary, and then the dialogs of each subagent since the last prompt."""
        paths = [path_of(folder, agent) for agent in agents_of(folder) if agent != MAIN]
        recent = [path for path in paths if files.modified(path) >= main.get("typed_at", 0)]
        reader = Reader("kimi-code-dialogs-1", (_DIALOG_EVENTS,), _note_dialog)
        return [main, *self._summaries.of_readable(recent, reader)]

    def _summary(self, folder: Path) -> Summary:
        path, needles = path_of(folder, MAIN), (*_EVENTS, _DIALOG_EVENTS, _CALL, b'"type":"metadata"')
        reader = Reader("kimi-code-2", needles, _fold, prompts=_EVENTS[:1], prompt_key="typed")
        summary = (self._summaries.glance if self._glances else self._summaries.summarize)(path, reader)
        if "is_partial" in summary:
            _fold(summary, transcripts.first_row(path))
        is_new = not summary and path.stat().st_size < _FIRST_ROW
        if not is_new and not summary.get("version", "").startswith("1."):
            raise Unreadable("its log is in a form that this omx does not know")
        return summary


def path_of(folder: Path, agent: str) -> Path:
    return folder / "agents" / agent / "wire.jsonl"


def agents_of(folder: Path) -> list[str]:
    return files.names(folder / "agents")


def current_step(path: Path, since: float) -> Step | None:
    """Return where this agent stands, or None if it is not in a turn. Raises OSError or Unreadable."""
    returned, running = set(), []
    began = 0.0
    for row in transcripts.rows_backwards(path, _STEPS, _TAIL):
        if _time_of(row) < since:
            return None
        match row:
            case {"event": {"type": "tool.result", "toolCallId": str(call_id)}}:
                returned.add(call_id)
            case {"event": {"type": "tool.call", "toolCallId": str(call_id), "name": str(name)}}:
                if call_id not in returned:
                    running.append(name)
                    began = _time_of(row)
            case {"type": "turn.ended"}:
                return None
            case {"type": "llm.request" | "usage.record" | "turn.prompt" as kind}:
                if running:
                    return Step("tools", began, tuple(running))
                if returned or kind == "turn.prompt":
                    return Step("between", _time_of(row))
                return Step("asking" if kind == "llm.request" else "answered", _time_of(row))
    return None


def _schedule_loop(task_id: str, task: dict[str, str]) -> Loop:
    start_with = f"Schedule this prompt for {task['cron']}: {task['text']}"
    end_with = f"ask the agent to delete the scheduled task {task_id}"
    return Loop("schedule", task["cron"], task["text"], start_with, end_with)


def _fold(summary: Summary, row: Row) -> None:
    match row:
        case {"type": "metadata"}:
            summary["version"] = str(row.get("protocol_version"))
        case {"type": "permission.set_mode", "mode": mode}:
            summary["mode"] = mode
        case {"type": "turn.prompt"}:
            summary.update(is_in_turn=True, turn_began=_time_of(row))
            _note_typing(summary, row)
        case {"type": "turn.steer"}:
            _note_typing(summary, row)
        case {"type": "turn.cancel"}:
            _take_steering_back(summary, row)
        case {"type": "turn.ended"}:
            summary["is_in_turn"] = False
        case {"type": "usage.record"}:
            _add_call(summary, row)
        case {"type": "interaction.request" | "interaction.resolved"}:
            _note_dialog(summary, row)
        case _:
            _fold_loops(summary, row)


def _fold_loops(summary: Summary, row: Row) -> None:
    match row:
        case {"type": "goal.create", "objective": str(text)}:
            summary["goal"] = {"text": text, "is_active": True, "at": _time_of(row)}
        case {"type": "goal.update", "status": status} if "goal" in summary:
            summary["goal"].update(is_active=status == "active", at=_time_of(row))
        case {"type": "goal.clear"}:
            summary.pop("goal", None)
        case {"type": "cron.add", "task": {"id": str(task_id), "cron": str(cron), "prompt": str(text)}}:
            summary.setdefault("schedules", {})[task_id] = {"cron": cron, "text": text}
        case {"type": "cron.delete", "ids": list(task_ids)}:
            for task_id in task_ids:
                summary.get("schedules", {}).pop(str(task_id), None)
        case {"type": "task.started", "info": {"taskId": str(task_id), "kind": kind}}:
            info = row["info"]
            if info.get("detached", True):
                text = str(info.get("command") or info.get("description") or "")
                task = {"kind": kind, "text": text, "pid": info.get("pid"), "at": _time_of(row)}
                summary.setdefault("tasks", {})[task_id] = task
        case {"type": "task.terminated", "info": {"taskId": str(task_id)}}:
            summary.get("tasks", {}).pop(task_id, None)


def _note_typing(summary: Summary, row: Row) -> None:
    match row:
        case {"origin": {"trigger": "model-tool" | "nested-skill"}}:
            pass  # The model has loaded a skill by itself.
        case {"origin": {"kind": kind}, "input": list(parts)} if kind in _TYPED_ORIGINS:
            before = {key: summary.get(key, 0) for key in _OF_A_PROMPT} | {"spent": summary.get("spent", {})}
            summary["before_steering"] = before if row["type"] == "turn.steer" else None
            summary.update(typed=text_of(parts), typed_at=_time_of(row), input_at=_time_of(row))
            spending.restart_usage(summary)


def _take_steering_back(summary: Summary, cancel: Row) -> None:
    """Forget a message whose turn was cancelled at once. No hook can keep the stop word out of a turn."""
    before = summary.pop("before_steering", None)
    if before and before["typed"] and _time_of(cancel) - summary["typed_at"] < _STOP_WORD_SECONDS:
        spending.add_usage(before, spending.total_usage([summary], None))
        summary.update(before)


def _note_dialog(summary: Summary, row: Row) -> None:
    dialogs = summary.setdefault("dialogs", {})
    match row:
        case {"type": "interaction.request", "id": str(dialog_id), "kind": str(kind)} if kind in _DIALOGS:
            dialogs[dialog_id] = [kind, _time_of(row)]
        case {"type": "interaction.resolved", "id": str(dialog_id)} if dialogs.pop(dialog_id, None):
            match row.get("response"):
                case {"answers": _} | {"decision": "approved" | "rejected"}:
                    summary["input_at"] = _time_of(row)
                    spending.restart_usage(summary)


def _calls_in(span: Span) -> Reader:
    def fold(summary: Summary, row: Row) -> None:
        if span.admits(summary, _time_of(row)):
            _add_call(summary, row)

    return Reader(f"kimi-code-2-since-{round(span.since * 1000)}", (_CALL,), fold)


def _add_call(summary: Summary, row: Row) -> None:
    if row.get("type") == "usage.record":
        usage = row["usage"] if isinstance(row.get("usage"), dict) else {}
        tokens = Tokens.of(**{kind: usage.get(field) for kind, field in _TOKEN_KINDS.items()})
        spending.add_usage(summary, spending.usage_of_calls((row.get("model"), tokens)))


def _time_of(row: Row) -> float:
    milliseconds = row.get("time")
    return milliseconds / 1000 if isinstance(milliseconds, int | float) else 0
