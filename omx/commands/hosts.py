"""Lists the hosts that omx knows, and prints their adapters."""

from omx.commands.options import Options, load_adapters, make_runtime
from omx.observe.caller import identify_caller
from omx.observe.project_snapshot import observe
from omx.observe.roots import find_project
from omx.report.hosts_results import HostInfo, HostList
from omx.runtime import Directory


def list_hosts(*, cwd: Directory = None, options: Options | None = None) -> HostList:
    runtime = make_runtime(options)
    adapters, hosts = runtime.adapters, []
    project = find_project(runtime, cwd, adapters.all)
    for snapshot in observe(runtime, project, identify_caller(runtime, adapters.all)).hosts:
        adapter, file = snapshot.adapter, adapters.files[snapshot.adapter.name]
        source = "bundled" if adapters.bundled.get(adapter.name) == file else str(file)
        modes = [mode.name for mode in adapter.modes]
        hosts.append(HostInfo(adapter.name, adapter.title, source, snapshot.has_state, modes))
    return HostList(hosts, list(adapters.errors.values()))


def adapter_text(host: str) -> str:
    adapters = load_adapters()
    adapters.get(host)  # raises UsageError, with the valid names, if there is no such host
    return adapters.files[host].read_text(encoding="utf-8-sig")
