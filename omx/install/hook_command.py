"""The entries that go into a client's settings, and the shell command in each."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from omx.adapter.client import Client, Hook, Trigger
from omx.adapter.skill import Skill

ANY_HOST = ": omx-cli hook "
ANSWERED = 42  # an exit code that neither Python nor a shell gives for a failure of its own


@dataclass(frozen=True)
class Entry:
    event: str
    matcher: str | None
    command: str
    timeout: int


def label(host: str) -> str:
    """How each of a host's commands begins. The shell ignores it, and the installer knows its own by it."""
    return f"{ANY_HOST}{host};"


def entries(host: str, skill: Skill, client: Client, hook: Hook, *, take_over: bool) -> list[Entry]:
    def entry(trigger: Trigger, matcher: str | None, *words: str) -> Entry:
        return Entry(trigger.event, matcher, _command(host, client, trigger, words), hook.timeout)

    matcher = "|".join(map(_any_case, skill.stop_words)) if hook.matches_prompt else hook.prompt.matcher
    found = [entry(hook.prompt, matcher, *skill.stop_words)]
    if take_over and skill.replaces:
        found += [
            entry(trigger, (trigger.matcher or "").replace("{skill}", skill.replaces), skill.replaces)
            for trigger in hook.takeovers
        ]
    return found


def _command(host: str, client: Client, trigger: Trigger, words: tuple[str, ...]) -> str:
    """Exit 2 blocks a prompt, and is also how Python says that a script is gone. So the shell has the say."""
    script = str(Path(__file__).parent.parent / "hook" / "entry.py")
    run = shlex.join([sys.executable, "-I", "-S", script, host, client.name, trigger.event, *words])
    if trigger.answer == "stderr":
        return f"{label(host)} {run} >&2 2>/dev/null; test $? != {ANSWERED} || exit 2"
    return f"{label(host)} {run} 2>/dev/null; exit 0"


def _any_case(word: str) -> str:
    """A pattern without flags, which JavaScript does not take inline."""
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in word)
