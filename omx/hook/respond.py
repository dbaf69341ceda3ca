"""Answering a payload in which the entry script has seen one of its words."""

import contextlib
import functools
import json
import sys

from omx import api
from omx.adapter.client import Hook, Trigger
from omx.adapter.host import Adapter
from omx.command_lines import Commands
from omx.commands.options import load_adapters
from omx.hook.deadline import HurriedClock, shortened
from omx.install.hook_command import ANSWERED
from omx.install.targets import skill_of
from omx.observe import fields
from omx.report.results import Active
from omx.report.text import as_text
from omx.settings import load_settings
from omx.system import files
from omx.system.documents import Data, parse_json

_FLAGS = ("--force", "--all", "--dry-run")
_RUNNING_TURN = "This does not end a turn that is already running. Interrupt it to stop at once."
_IN_PLACE = "omx has carried out this call in place of the skill. Pass its report on to the user."


def main(host: str, client: str, event: str, payload: bytes) -> int:
    """Whatever goes wrong, the prompt goes on to the model, where the host's own handling still applies."""
    with contextlib.suppress(Exception):
        if answer := respond(host, client, event, parse_json(payload)):
            sys.stdout.buffer.write(answer.encode(errors="replace") + b"\n")
            return ANSWERED
    return 0


def respond(host: str, client: str, event: str, payload: Data) -> str | None:
    """Cancel if the payload asks for it, and return what the client is to be told."""
    adapters = load_adapters()
    adapter = adapters.get(host)
    skill = skill_of(adapter)
    hook = adapters.client(client).hook
    if hook is None:
        return None
    trigger = next(each for each in (hook.prompt, *hook.takeovers) if each.event == event)
    is_takeover = trigger is not hook.prompt
    text = _text(fields.first(payload, [trigger.text]))
    if text is None or text.strip().lower() not in ((skill.replaces,) if is_takeover else skill.stop_words):
        return None
    words = _arguments(adapter, trigger, payload)
    cwd = files.absolute(payload.get("cwd"))
    if words is None or cwd is None or not _names_its_session(adapter, hook, payload):
        return None

    options = api.Options(
        shortened(load_settings()), program="omx-cli", clock=HurriedClock(), adapters=adapters
    )
    cancel = functools.partial(
        api.cancel,
        [word for word in words if word not in _FLAGS],
        host=host,
        session=fields.first(payload, [hook.session]) if hook.session else None,
        force="--force" in words,
        all="--all" in words,
        cwd=cwd,
        options=options,
    )
    if is_takeover and any(team.kind == "native" for team in cancel(dry_run=True).teams):
        return None  # only the model, as their lead, can ask the teammates to stop
    report = cancel(dry_run="--dry-run" in words)
    if report.undo_command:  # it will be pasted into a terminal, which knows no session
        report.undo_command += f" {report.operation}"
    for other in adapters.all if report.session else ():
        if other is not adapter and other.shares_client_with(adapter):
            _name_what_runs(report, other.name, str(cwd), options)
    return _in_form(trigger, as_text(report, str(cwd)))


def _name_what_runs(report: api.Report, host: str, cwd: str, options: api.Options) -> None:
    """Another plugin of the same client may keep the session going too."""
    foreseen = api.cancel(host=host, session=report.session, dry_run=True, cwd=cwd, options=options)
    command = Commands(options.program, cwd).cancel(host, report.session)
    report.still_active += [Active(host, report.session, mode, None, command) for mode in foreseen.cancelled]


def _text(value: object) -> str | None:
    """A string, or a list of parts that are all text."""
    if not isinstance(value, list):
        return value if isinstance(value, str) else None
    texts = [part["text"] for part in value if isinstance(part, dict) and isinstance(part.get("text"), str)]
    return "\n".join(texts) if len(texts) == len(value) else None


def _arguments(adapter: Adapter, trigger: Trigger, payload: Data) -> list[str] | None:
    """The modes and flags of the call. None for anything else: only a model can tell what that means."""
    given = fields.first(payload, [trigger.arguments]) if trigger.arguments else None
    words = str(given or "").split()
    return words if all(word in _FLAGS or word in adapter.mode_named for word in words) else None


def _names_its_session(adapter: Adapter, hook: Hook, payload: Data) -> bool:
    """A missing id must not count as no id, from which omx would infer a session."""
    return hook.session is None or adapter.sessions.is_valid(fields.first(payload, [hook.session]))


def _in_form(trigger: Trigger, report: str) -> str:
    text = f"{report}\n{_RUNNING_TURN}"
    match trigger.answer:
        case "stderr":
            return text
        case "halt":
            return json.dumps({"continue": False, "stopReason": text})
        case "block":
            return json.dumps({"decision": "block", "reason": text})
        case "deny":
            decision = {"permissionDecision": "deny", "permissionDecisionReason": f"{_IN_PLACE}\n{report}"}
            return json.dumps({"hookSpecificOutput": {"hookEventName": trigger.event, **decision}})
