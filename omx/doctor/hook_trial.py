"""Runs an installed hook as its client would, for a session and a project that do not exist."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from typing import Any

from omx.adapter.client import Hook
from omx.clients.protocol import HookEntry
from omx.errors import HOOK_TRIAL
from omx.install.hook_command import words_of
from omx.text import shorten

_SESSION = "omx-doctor-trial"
_PATIENCE = 25  # seconds
# A variable that names a session or a root must not reach the hook, or the trial could cancel real work.
_HARMLESS_VARIABLE = re.compile(
    r"HOME|USERPROFILE|(LOCAL)?APPDATA|SYSTEMROOT|PATH|LANG|TMPDIR|(LC|XDG|OMXCLI)_\w+"
)


def try_stop_word(hook: Hook, entry: HookEntry, env: Mapping[str, str]) -> str | None:
    """Give the hook one of its words. Returns why it did not answer as it should, or None if it did."""
    trigger = hook.trigger_for(entry.event)
    text: Any = next(iter(words_of(entry.command)), "")
    for key in reversed(trigger.text.split(".")):
        text = {key: text}
    done = _run(hook, entry, text, env)
    if isinstance(done, str):
        return done
    exit_code, answer = (2, done.stderr) if trigger.answer == "stderr" else (0, done.stdout)
    if done.returncode == exit_code and HOOK_TRIAL in answer:
        return None
    return f"it answered: {shorten(_reason(answer), 300)}" if answer.strip() else "it gave no answer"


def try_halt_hook(hook: Hook, entry: HookEntry, env: Mapping[str, str]) -> str | None:
    """Check that a hook of the halt route lets a session pass that is not halted."""
    done = _run(hook, entry, {}, env)
    if isinstance(done, str):
        return done
    if done.returncode or done.stdout.strip():
        return f"it exits {done.returncode} and says: {shorten(done.stdout + done.stderr, 300)}"
    return None


def _run(
    hook: Hook, entry: HookEntry, fields: dict[str, Any], env: Mapping[str, str]
) -> subprocess.CompletedProcess[str] | str:
    variables = {}
    for name, value in env.items():
        if _HARMLESS_VARIABLE.fullmatch(name):
            variables[name] = value
    shell = shutil.which("sh", path=os.pathsep.join([env.get("PATH", ""), os.defpath])) or "sh"
    with tempfile.TemporaryDirectory(prefix="omx-doctor-") as folder:
        os.mkdir(os.path.join(folder, ".git"))  # the search for roots goes no higher than a checkout
        payload = {"hook_event_name": entry.event, hook.session or "session_id": _SESSION, "cwd": folder}
        try:
            return subprocess.run(
                [shell, "-c", entry.command],
                input=json.dumps(payload | fields | {HOOK_TRIAL: True}, separators=(",", ":")),
                cwd=folder,
                env=variables,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_PATIENCE,
            )
        except subprocess.TimeoutExpired:
            return f"it had not finished after {_PATIENCE} s"
        except OSError as error:
            return f"its shell did not start ({error.strerror})"


def _reason(answer: str) -> str:
    """Return the first line of what a user would be shown."""
    try:
        document = json.loads(answer)
        answer = document.get("stopReason") or document["reason"]
    except (ValueError, AttributeError, KeyError):
        pass
    return str(answer).strip().partition("\n")[0]
