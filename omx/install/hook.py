"""Putting the hook into a client's user settings, and taking it out."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from omx.adapter.client import Client, Hook
from omx.adapter.host import Adapter
from omx.commands.options import load_adapters
from omx.errors import Unreadable, UsageError
from omx.install import json_groups, toml_tables
from omx.install.created import Traces, traces_in
from omx.install.hook_command import ANY_HOST, Entry, entries, label
from omx.install.targets import clients_named, installed_or_first, skill_of
from omx.report.text import Line
from omx.settings import state_folder
from omx.system import documents, files

_FORMATS = {"json-groups": json_groups, "toml-tables": toml_tables}
_BOM = "\ufeff"


def install(adapter: Adapter, client: str | None, *, take_over: bool) -> Iterator[Line]:
    skill = skill_of(adapter)
    hooks = _hooks(adapter, installed_or_first(clients_named(load_adapters(), adapter, client), os.environ))
    if not skill.stop_words:
        raise UsageError(f"The host {adapter.name!r} has no stop word: its adapter has no skill.stop_words.")
    if take_over and not (skill.replaces and all(hook.takeovers for _, hook in hooks)):
        raise UsageError(f"--replace-cancel: {adapter.title} has no cancel command that a hook can answer.")
    lines = []
    for each, hook in hooks:
        wanted = entries(adapter.name, skill, each, hook, take_over=take_over)
        lines.append(_settle(adapter, each, hook, wanted))
        if hook.disabled_by and documents.peek(file := files.expand(hook.file, os.environ)).get(
            hook.disabled_by
        ):
            lines.append(("bad", f"✗ {each.title} runs no hook while {hook.disabled_by} is set in {file}."))
    yield from lines
    if all(tone != "bad" for tone, _ in lines):
        words = " or ".join(skill.stop_words)
        yield "plain", f"In a new session, a prompt that is just {words} cancels with no model call."
        if skill.replaces:
            answered = "answered by omx too" if take_over else "left to the plugin (see --replace-cancel)"
            yield "plain", f"{skill.replaces} is {answered}."


def uninstall(adapter: Adapter, client: str | None) -> Iterator[Line]:
    for each, hook in _hooks(adapter, clients_named(load_adapters(), adapter, client)):
        yield _settle(adapter, each, hook, [])


def _hooks(adapter: Adapter, clients: Sequence[Client]) -> list[tuple[Client, Hook]]:
    if found := [(client, client.hook) for client in clients if client.hook]:
        return found
    raise UsageError(f"The adapter of {adapter.name!r} describes no hook for {clients[0].title}.")


def _settle(adapter: Adapter, client: Client, hook: Hook, wanted: Sequence[Entry]) -> Line:
    path = files.expand(hook.file, os.environ)
    try:
        with traces_in(state_folder()) as traces:
            changed = _edit(files.real(path), hook, label(adapter.name), wanted, traces)
    except (Unreadable, OSError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        return "bad", f"✗ {client.title}: {path} was left as it is: {cause}."
    if changed:
        return "good", f"✓ {client.title}: the hook was {'written to' if wanted else 'removed from'} {path}"
    return "plain", f"{client.title}: the hook is {'already' if wanted else 'not'} in {path}"


def _edit(file: Path, hook: Hook, own: str, wanted: Sequence[Entry], traces: Traces) -> bool:
    """Make `wanted` the only entries of omx in the file, and say whether that took a change."""
    form, exists = _FORMATS[hook.format], os.path.lexists(file)
    try:
        whole = files.read(file).decode() if exists else ""
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8") from None
    text = whole.removeprefix(_BOM)
    bom, present = whole.removesuffix(text), form.installed(text, own)
    if sorted(present) == sorted(entry.command for entry in wanted):
        return False
    if exists and not os.access(file, os.W_OK):
        raise Unreadable("it is read-only")

    prefix = f"{file}#"
    recorded = {each for each in traces.made if each.startswith(prefix)}
    made = {each.removeprefix(prefix) for each in recorded}
    text = form.remove(text, own, made) if present else text
    if not exists:
        made.add("file")
    for entry in wanted:
        text = form.add(text, entry, made)

    if not text and "file" in made:
        file.unlink()
        traces.tidy(file.parent)
    else:
        traces.make_room(file)
        files.replace(file, (bom + text).encode(), stat.S_IMODE(file.stat().st_mode) if exists else 0o600)
    traces.made -= recorded
    if form.installed(text, ANY_HOST):  # another host's hook may share the file
        traces.made |= {prefix + each for each in made}
    return True
