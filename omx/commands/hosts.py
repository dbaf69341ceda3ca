"""Listing, showing and checking adapters."""

from dataclasses import dataclass, field
from pathlib import Path

from omx.adapter.loading import load_adapter
from omx.adapter.modes import Mode
from omx.commands.call import Call, Directory, Options, load_adapters
from omx.commands.cancel import cancel
from omx.commands.samples import Sample, sample_project
from omx.commands.status import status
from omx.commands.undo import undo
from omx.errors import OmxError, explain
from omx.report.results import Document
from omx.settings import config_folder


@dataclass
class HostInfo:
    name: str
    title: str
    source: str  # "bundled", or the user's file
    has_state: bool
    modes: list[str]


@dataclass
class HostList(Document):
    hosts: list[HostInfo]
    problems: list[str]
    format: int = 1


@dataclass
class CheckResult(Document):
    summary: str
    passed: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    exit_code: int = 0
    format: int = 1


def list_hosts(*, cwd: Directory = None, options: Options | None = None) -> HostList:
    call = Call(None, None, cwd, options, every_host=True)
    adapters, hosts = call.runtime.adapters, []
    for snapshot in call.look():
        adapter, file = snapshot.adapter, adapters.files[snapshot.adapter.name]
        source = "bundled" if adapters.bundled.get(adapter.name) == file else str(file)
        hosts.append(
            HostInfo(
                adapter.name, adapter.title, source, snapshot.has_state, [mode.name for mode in adapter.modes]
            )
        )
    return HostList(hosts, list(adapters.problems.values()))


def adapter_text(host: str) -> str:
    adapters = load_adapters()
    adapters.get(host)
    return adapters.files[host].read_text(encoding="utf-8-sig")


def check_adapter(file: Path) -> CheckResult:
    """Raises OmxError if the file is no valid adapter."""
    adapter = load_adapter(file)
    adapters = load_adapters()
    adapters.add(adapter, file)
    result = CheckResult(
        f"{file} works. To use it, save it as {config_folder() / 'adapters' / adapter.name}.toml"
    )
    for index, mode in enumerate(adapter.modes):
        try:
            with sample_project(adapter, adapters, Options()) as sample:
                _try(sample, mode)
            result.passed.append(mode.name)
        except (OmxError, OSError) as error:
            result.errors.append(f"modes.{index} ({mode.name}): {explain(error)}")
            result.summary, result.exit_code = f"{file} is valid, but not every mode works.", 1
    return result


def _try(sample: Sample, mode: Mode) -> None:
    host, cwd, options = sample.adapter.name, sample.project, sample.options

    def is_active() -> bool:
        sessions = (
            session for each in status(host=host, cwd=cwd, options=options).hosts for session in each.sessions
        )
        return any(
            each.mode == mode.name and each.state == "active"
            for session in sessions
            for each in session.modes
        )

    sample.start(mode, "trial", {"phase": "working"})
    before = sample.contents()
    if not is_active():
        raise OmxError("an active record of it is not found")
    report = cancel(mode.name, host=host, cwd=cwd, options=options)
    if report.errors or is_active():
        raise OmxError(f"it is still active after a cancel. {' '.join(report.errors)}")
    if undo(cwd=cwd, options=options).errors or sample.contents() != before:
        raise OmxError("an undo does not restore its files")
