"""Builds the stop word's entries for a client's settings, and the shell command in each."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import omx
from omx.adapter.client import Client, Hook, Trigger
from omx.clients.protocol import HookEntry
from omx.errors import HOOK_ANSWERED
from omx.install.settings_file import LABEL

ENTRY_SCRIPT = Path(omx.__file__).parent / "hook" / "entry.py"
_LABEL = f"{LABEL}hook "


def serves(client: Client, command: str) -> bool:
    """Say whether omx installed this command for this client. Earlier releases had one for each host."""
    return command.startswith(_LABEL) and f" {client.name} " in command


def programs_of(command: str) -> list[str]:
    """Return the interpreter and the script that an installed command runs."""
    arguments = _arguments(command)
    return arguments[:1] + arguments[3:4]


def words_of(command: str) -> list[str]:
    """Return the words that an installed command looks for."""
    return _arguments(command)[7:]


def _arguments(command: str) -> list[str]:
    """Take a command apart: `PYTHON -I -S SCRIPT OPTION CLIENT EVENT WORD...`."""
    run = command.partition("; ")[2].rpartition(" 2>/dev/null")[0].removesuffix(" >&2")
    try:
        return shlex.split(run)
    except ValueError:
        return []


def prompt_entries(client: Client, hook: Hook, words: Sequence[str]) -> list[HookEntry]:
    entries = []
    for trigger in hook.prompts:
        matcher = "|".join(map(_any_case, words)) if hook.matches_prompt else trigger.matcher
        command = _command(client, trigger, f"--answer={trigger.answer}", words)
        entries.append(HookEntry(trigger.event, matcher, command, hook.timeout))
    return entries


def takeover_entries(client: Client, hook: Hook, skill_name: str) -> list[HookEntry]:
    """Build the entries that answer a call of a plugin's own cancel skill."""
    entries = []
    for trigger in hook.takeovers:
        matcher = trigger.matcher and trigger.matcher.replace("{skill}", skill_name)
        command = _command(client, trigger, "--takeover", [skill_name])
        entries.append(HookEntry(trigger.event, matcher, command, hook.timeout))
    return entries


def _command(client: Client, trigger: Trigger, option: str, words: Sequence[str]) -> str:
    """Let the shell decide the exit code: 2 blocks a prompt, and Python exits 2 if its script is gone."""
    arguments = [option, client.name, trigger.event, *words]
    run = f"{_LABEL}{client.name}; " + shlex.join([sys.executable, "-I", "-S", str(ENTRY_SCRIPT), *arguments])
    if trigger.answer == "stderr":
        return f"{run} >&2 2>/dev/null; test $? != {HOOK_ANSWERED} || exit 2"
    return f"{run} 2>/dev/null; exit 0"


def _any_case(word: str) -> str:
    """Match a word in any letter case without a flag, which JavaScript does not take inline."""
    return "".join(f"[{letter}{letter.upper()}]" if letter.isalpha() else letter for letter in word)
