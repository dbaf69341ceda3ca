"""Lists every agent of this user on the machine, with what it has used since the user last typed."""

from omx.agents.meter import SHARE_OF_SEARCH_TIME, Meter, machine_status, starting_folder, status_of
from omx.agents.usage import Prices
from omx.jobs import find_jobs, job_status
from omx.options import Options, make_runtime
from omx.project.search import search_around
from omx.results.status import MachineStatus
from omx.runtime import Directory
from omx.system.command_lines import Commands
from omx.system.processes import ProcessTable


def ps(*, cost: bool = False, cwd: Directory = None, options: Options | None = None) -> MachineStatus:
    """List the living sessions and runners, and the active modes in and below `cwd`. This changes nothing."""
    runtime = make_runtime(options)._replace(glances=True)
    search = search_around(runtime, starting_folder(runtime, cwd), SHARE_OF_SEARCH_TIME)
    table = ProcessTable()
    machine, readings = Meter(runtime).read_machine(search, table)
    prices = Prices(runtime.settings) if cost else None
    status = machine_status(machine, [status_of(runtime, reading, prices) for reading in readings])
    for job in find_jobs(runtime, table, listed=machine.listed):
        commands = Commands(runtime.program).inside(job.folder)
        status.jobs.append(job_status(job, commands, runtime.clock.now()))
    return status
