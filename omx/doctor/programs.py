"""Checks omx's own files, and compares the installed clients and hosts with the releases that it knows."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from omx import background
from omx.adapter.client import Client
from omx.adapter.host import Adapter, Release
from omx.doctor.diagnosis import Diagnosis, healthy, no_hosts_origin, problem, warning
from omx.install.clients import program_of
from omx.runtime import Runtime
from omx.system import children, crash_log, documents, files
from omx.system.command_lines import Commands
from omx.text import count, duration
from omx.watch.limits import stored_limits

_SUBJECT = "omx"
_RECENT = 24 * 3600
Version = tuple[int, ...]
_VERSION = re.compile(r"\d+(?:\.\d+)+")
_PATIENCE = 10  # seconds


def check_own_files(runtime: Runtime, commands: Commands) -> list[Diagnosis]:
    diagnoses = [*_own_faults(runtime), *_failures(runtime, commands)]
    all_clear = "Settings and adapters load, and nothing has failed lately."
    return diagnoses or [healthy("settings", _SUBJECT, all_clear)]


def _own_faults(runtime: Runtime) -> Iterator[Diagnosis]:
    for message in runtime.warnings:
        yield problem("settings", _SUBJECT, message, "Correct that setting, or remove it.")
    for client in runtime.adapters.clients:  # Loading every host and every client is what fills `errors`.
        runtime.adapters.hosts_of(client.name)
    for error in runtime.adapters.errors.values():
        message = f"An adapter was not loaded: {error}"
        yield problem("adapters", _SUBJECT, message, "Correct or remove that file.")
    journal = runtime.state_folder / "journal"
    nearest = next(folder for folder in (journal, *journal.parents) if os.path.lexists(folder))
    if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)):
        message = f"omx cannot write in {nearest}, where it keeps its journal and halts sessions."
        yield problem("state-folder", _SUBJECT, message, "Make that a folder that you own and can write to.")


def _failures(runtime: Runtime, commands: Commands) -> Iterator[Diagnosis]:
    now = runtime.clock.now()
    failures = crash_log.recent(runtime.state_folder, since=now - _RECENT)
    if not failures:
        return
    last, log = failures[0], files.real(runtime.state_folder) / crash_log.FILE
    message = (
        f"{count(len(failures), 'failure')} in the last day. "
        f"The newest, {duration(now - last.time)} ago in {last.source}: {last.message}"
    )
    fix = f"Read {log}. To move it into the journal afterwards: {commands.line('doctor', '--fix')}"
    yield problem("log", _SUBJECT, message, fix, lambda store: store.remove(log, no_hosts_origin(log)))


def check_client_version(client: Client, env: Mapping[str, str]) -> Iterator[Diagnosis]:
    program = program_of(client, env)
    if program is None or not (client.tested_version or client.shortfalls):
        return
    installed = _parse(children.answer_of([program, "--version"], _PATIENCE, env=env) or "")
    if not installed:
        yield warning(
            "version", client.title, f"`{program} --version` gave no version, so it was not compared."
        )
        return
    for shortfall in client.shortfalls:
        if installed < _parse(shortfall.before):
            message = f"Version {_spell(installed)} is older than {shortfall.before}, so {shortfall.effect}."
            yield problem("version", client.title, message, f"Upgrade {client.title}.")
    if client.tested_version:
        yield from _compare(client.title, installed, client.tested_version)


def check_host_version(host: Adapter, env: Mapping[str, str]) -> Iterator[Diagnosis]:
    if host.release is None:
        return
    manifests = map(documents.peek, _manifests(host.release, env))
    versions = [
        _parse(str(each.get("version"))) for each in manifests if each.get("name") == host.release.package
    ]
    yield from _compare(host.title, max(versions, default=()), host.release.tested)


def _manifests(release: Release, env: Mapping[str, str]) -> Iterator[Path]:
    """Yield the files that may give the host's version. No program is run: its name may be another's."""
    for pattern in release.manifests:
        yield from map(Path, glob.glob(str(files.expand(pattern, env))))
    for folder in os.get_exec_path(env):
        for name in release.programs:
            if program := shutil.which(name, path=folder):
                yield from (parent / "package.json" for parent in files.real(program).parents)


def _compare(title: str, installed: Version, tested: str) -> Iterator[Diagnosis]:
    """Only warn of a newer patch release, since clients install those almost daily."""
    if installed <= _parse(tested):
        return
    message = f"Version {_spell(installed)} is newer than {tested}, the last that omx was tested with."
    fix = "Upgrade omx. If there is no newer one, cancel a trial run before you leave an agent alone."
    yield (problem if installed[:2] > _parse(tested)[:2] else warning)("version", title, message, fix)


def _spell(version: Version) -> str:
    return ".".join(map(str, version))


def _parse(text: str) -> Version:
    match = _VERSION.search(text)
    return tuple(map(int, match[0].split("."))) if match else ()


def check_limits(runtime: Runtime) -> Iterator[Diagnosis]:
    limits, faults = stored_limits(runtime.settings)
    yield from (problem("limits", _SUBJECT, each, None) for each in faults if each not in runtime.warnings)
    if limits.are_set and background.is_running(runtime):
        yield healthy("limits", _SUBJECT, "The limits are in force.")
    elif limits.are_set:
        message, fix = "Limits are set, but the background watch is not running.", f"{runtime.program} limits"
        yield problem("limits", _SUBJECT, message, fix, lambda store: background.start(runtime))
