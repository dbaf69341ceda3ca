"""Checks omx's own settings, adapters, state folder and log."""

import os
from collections.abc import Iterator

from omx.command_lines import Commands
from omx.doctor.diagnosis import Diagnosis, healthy, no_hosts_origin, problem
from omx.runtime import Runtime
from omx.system import crash_log, files
from omx.text import count, duration

_SUBJECT = "omx"
_RECENT = 24 * 3600


def check_own_files(runtime: Runtime, commands: Commands) -> list[Diagnosis]:
    found = [*_settings(runtime), *_adapters(runtime), *_state_folder(runtime), *_failures(runtime, commands)]
    return found or [
        healthy("settings", _SUBJECT, "Settings and adapters load, and nothing has failed lately.")
    ]


def _settings(runtime: Runtime) -> Iterator[Diagnosis]:
    for message in runtime.warnings:
        yield problem("settings", _SUBJECT, message, "Correct that setting, or remove it.")


def _adapters(runtime: Runtime) -> Iterator[Diagnosis]:
    adapters = runtime.adapters
    # Loading every host and every client is what fills `errors`.
    for host in adapters.all:
        adapters.clients_of(host)
    for client in adapters.clients:
        adapters.hosts_of(client.name)
    for message in adapters.errors.values():
        yield problem(
            "adapters", _SUBJECT, f"An adapter was not loaded: {message}", "Correct or remove that file."
        )


def _state_folder(runtime: Runtime) -> Iterator[Diagnosis]:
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
