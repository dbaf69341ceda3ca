"""Lets the agents' running commands finish before a halt, and holds their next model calls meanwhile."""

import contextlib
from collections.abc import Iterator, Sequence

from omx.cancel.plan import Plan
from omx.clients.driver import Session
from omx.clients.protocol import RouteFailed, StepHolder
from omx.errors import OmxError
from omx.project.runners import Runner
from omx.runners.steps import StopRunner
from omx.runtime import Runtime
from omx.sessions.text import describe_session

LONGEST_STEP = 60  # seconds
_LOOK_EVERY = 0.05


def step_holders(plans: Sequence[Plan]) -> list[StepHolder]:
    """Return a holder for each busy agent of these plans. Raises OmxError if one of them has none."""
    holders = []
    for plan in plans:
        for name, session in _busy_agents(plan):
            holder = session.driver.step_holder(session) if session else None
            if holder is None:
                command = plan.snapshot.commands.line(*plan.request._replace(after_step=False).words)
                raise OmxError(
                    f"omx has no way to let {name} finish its command and hold its next model call, so"
                    f" nothing was changed. To stop it now: {command}"
                )
            holders.append(holder)
    return holders


@contextlib.contextmanager
def finished_steps(runtime: Runtime, plans: Sequence[Plan], holders: Sequence[StepHolder]) -> Iterator[None]:
    """Wait for the commands. A loop stays frozen until the block has ended it, and so starts no round."""
    loops = [process for plan in plans for runner in _runners(plan) for process in runner.loop]
    with contextlib.ExitStack() as frozen:
        for process in loops if holders else ():
            frozen.callback(process.send, "thaw")
            process.send("freeze")
        waits = []
        for hold in holders:
            with contextlib.suppress(RouteFailed):  # The halt itself reports what is wrong.
                waits.append(hold())

        def have_finished() -> bool:
            runtime.progress("Waiting for the running command")
            waits[:] = [has_finished for has_finished in waits if not has_finished()]
            return not waits

        if waits:
            runtime.clock.wait(LONGEST_STEP, have_finished, _LOOK_EVERY)
        yield


def _runners(plan: Plan) -> list[Runner]:
    steps = [task.first_step for task in plan.halts]
    return [step.runner for step in steps if isinstance(step, StopRunner) and not step.watches_only]


def _busy_agents(plan: Plan) -> Iterator[tuple[str, Session | None]]:
    """Yield a name for each, with its session if omx knows one that it can wait for."""
    yield from ((describe_session(session), session) for session in plan.sessions if session.may_be_busy)
    for runner in _runners(plan):
        sessions = plan.snapshot.sessions_run_by(runner)
        if len(sessions) < len(runner.agents) or runner.kind == "program":
            yield runner.title, None
        yield from ((describe_session(session), session) for session in sessions)
