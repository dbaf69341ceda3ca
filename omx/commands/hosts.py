"""Listing, showing and checking adapters."""

from pathlib import Path

from omx.adapter.loading import load_adapter
from omx.adapter.modes import Mode
from omx.commands.cancel import cancel
from omx.commands.options import Options, load_adapters, make_runtime
from omx.commands.samples import Sample, sample_project
from omx.commands.status import status
from omx.commands.undo import undo
from omx.errors import OmxError, explain
from omx.observe.caller import identify_caller
from omx.observe.project_snapshot import observe
from omx.observe.roots import find_project
from omx.report.results import CheckResult, HostInfo, HostList
from omx.runtime import Directory
from omx.settings import config_folder


def list_hosts(*, cwd: Directory = None, options: Options | None = None) -> HostList:
    runtime = make_runtime(options)
    adapters, hosts = runtime.adapters, []
    project = find_project(runtime, cwd, adapters.all)
    for snapshot in observe(runtime, project, identify_caller(runtime, adapters.all)).hosts:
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
