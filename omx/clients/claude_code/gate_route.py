"""Halts a session through the gate, a shell hook that ends the turn at its next step.

A session that is busy loads no new plugin, but it does run new hooks. So the gate stops a session that was
at work during the set-up. The client then loads the plugin, which ends the loops that the gate only holds.
"""

import os
from collections.abc import Callable

from omx.clients.claude_code import plugin_route
from omx.clients.claude_code.run import (
    LIFTED,
    Run,
    after_exit,
    end_teammates,
    list_automatic_prompts,
    stays_idle,
    while_idle,
)
from omx.clients.protocol import Halted, RouteFailed, StepHolder
from omx.system import documents
from omx.system.platforms import platform
from omx.system.processes import Process

_SETTINGS = "settings.json"
_PLUGIN_LOAD_SECONDS = 3
_RESULT_SECONDS = 5  # for the client to record what a command has printed


def is_installed(run: Run) -> bool:
    return os.path.exists(run.places.gate)


def holds_programs(run: Run) -> bool:
    """Say whether the hooks hold a program's prompts and fail its run. Those of omx 0.2.0 do neither."""
    if not platform.hooks_run_in_sh:  # Git Bash shows the gate no parent, so it takes everyone for a person.
        return False
    if run.has_plugin and run.files.has_first_plugin():
        return False
    try:
        return b"find_driver" in run.places.gate.read_bytes()
    except OSError:
        return False


def why_hooks_are_off(run: Run) -> str | None:
    """Name the setting or the option that keeps this session from running omx's hooks, if one is known."""
    if run.process and "--bare" in run.process.argv:
        return "it was started with --bare"
    project = run.entry.folder / ".claude"
    for path in (project / "settings.local.json", project / _SETTINGS, run.places.home / _SETTINGS):
        if isinstance(value := documents.peek(path).get("disableAllHooks"), bool):
            return f"{path} sets disableAllHooks" if value else None
    return None


def halt(run: Run, seconds: float) -> Halted:
    """Place the halt, and wait this long for the turn's next step. Raises RouteFailed."""
    clock = run.runtime.clock
    list_automatic_prompts(run, run.listed)
    run.files.place(clock.now())
    end_teammates(run)

    def is_over() -> bool:
        return run.has_plugin or run.is_gone() or not run.files.marker.read() or stays_idle(run)

    if not clock.wait(seconds, is_over):
        late = f"its model call or tool has not ended in {seconds:g} s; it will stop after that"
        raise RouteFailed(late if run.has_gate else f"the client has not run omx's hook in {seconds:g} s")
    if run.is_gone():
        return after_exit(run)
    return finish(run) if run.files.marker.read() else LIFTED


def step_holder(run: Run) -> StepHolder | None:
    """Return what holds the turn once its command has finished, if the session's hooks can."""
    if why_hooks_are_off(run) or not holds_programs(run) or run.process is None:
        return None
    if not (run.files.has_plugin_that_waits() if run.has_plugin else run.has_gate):
        return None

    def hold() -> Callable[[], bool]:
        list_automatic_prompts(run, run.listed)
        run.files.place(run.runtime.clock.now(), after_step=True)
        background = {loop.text for loop in run.listed if loop.kind == "shell"}
        awaited = [process for process, text in run.commands().items() if text not in background]

        def is_over() -> bool:
            return run.is_gone() or run.is_idle() or not run.files.marker.read()

        def has_finished() -> bool:
            if any(map(Process.alive, awaited)):
                return is_over()
            run.runtime.clock.wait(_RESULT_SECONDS if awaited else 0, is_over)
            return True

        return has_finished

    return hold


def finish(run: Run) -> Halted:
    """Hand an idle session over to the plugin if it has loops left, and the client loads the plugin."""
    halted = while_idle(run)
    # The client loads no plugin while it waits for the hook that has started omx.
    if (halted.suspended or halted.running) and not run.is_inside:
        run.runtime.clock.wait(_PLUGIN_LOAD_SECONDS, lambda: run.has_plugin)
    if run.has_plugin:
        return plugin_route.halt(run) if run.files.marker.read() else LIFTED
    return halted
