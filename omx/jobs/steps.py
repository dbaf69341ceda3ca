"""Ends the jobs that a cancel with `--jobs` reaches."""

import contextlib
from collections.abc import Collection

from omx.ending import Follower, Tree, end_processes
from omx.jobs.find import Job, find_jobs, is_no_job
from omx.jobs.text import describe_job, job_status
from omx.project.snapshot import ProjectSnapshot
from omx.results.cancel import Action, Report
from omx.runtime import Runtime
from omx.system.processes import Process, ProcessTable
from omx.tasks.task import Executor, Outcome, Step, Walk


def jobs_of(snapshot: ProjectSnapshot, table: ProcessTable) -> list[Job]:
    """List the project's jobs, of the clients that the command is about."""
    jobs = find_jobs(snapshot.runtime, table, snapshot.project.holds)
    return [job for job in jobs if snapshot.is_about(job.client)]


class EndJobs(Step):
    """Ends the jobs of these sessions, and the project's whose client has exited."""

    snapshot: ProjectSnapshot
    sessions: Collection[str]

    def foresee(self, walk: Walk, outcome: Outcome) -> None:
        outcome.stop = {job: [] for job in self._jobs(self.snapshot.table)}

    def perform(self, executor: Executor, outcome: Outcome) -> None:
        """Look anew, since the agents may have started more before their halt."""
        runtime, table = executor.runtime, ProcessTable()
        jobs = self._jobs(table)
        if not jobs:
            return
        for job in jobs:
            with contextlib.suppress(OSError):
                note = f"Undo starts no process. The job {describe_job(job)} ran in {job.folder}"
                executor.store.lasting(f"job {job.process.pid}", note)
        trees = [_JobTree(runtime, job.process) for job in jobs]
        ended = end_processes(Follower(runtime, trees, table))
        outcome.stop = {job: its_end.survivors for job, its_end in zip(jobs, ended, strict=True)}
        if any(outcome.stop.values()):
            outcome.status = "failed"

    def describe(self, report: Report, snapshot: ProjectSnapshot, outcome: Outcome) -> None:
        if outcome.error:
            super().describe(report, snapshot, outcome)
        for job, survivors in (outcome.stop or {}).items():
            name = describe_job(job)
            action = Action(job.client, job.session, message=f"Ended the job {name}.", reason="--jobs")
            if pids := ", ".join(str(process.pid) for process in survivors):
                report.fail(action, f"SIGKILL did not end these processes of the job {name}: {pids}")
            report.actions.append(action)
            report.jobs.append(job_status(job, snapshot.commands, snapshot.now, ended=not survivors))

    def _jobs(self, table: ProcessTable) -> list[Job]:
        return [job for job in jobs_of(self.snapshot, table) if job.goes_with(self.sessions)]


class _JobTree(Tree):
    def __init__(self, runtime: Runtime, top: Process) -> None:
        super().__init__(others=[top])
        self.runtime = runtime

    def takes(self, child: Process, table: ProcessTable) -> bool:
        return not is_no_job(self.runtime, child, table)
