"""The demo: the real status and cancel, run on a made-up workspace."""

import contextlib
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Protocol

from omx.adapter.host import Adapter
from omx.adapter.teams import TmuxTeams
from omx.commands.cancel import cancel
from omx.commands.options import Options, load_adapters
from omx.commands.samples import Sample, sample_project
from omx.commands.status import status
from omx.errors import OmxError
from omx.report.status_text import status_lines
from omx.report.text import Line, report_lines
from omx.settings import Settings
from omx.system import tmux

_SESSION, _TEAM = "demo-1", "fix-tests"
# It says when it is ready, and exits on the first line that is typed to it.
_WORKER = "import sys; open(sys.argv[1], 'w').close(); sys.stdin.readline()"


class Show(Protocol):
    def __call__(self, lines: Iterable[Line], *, base: str | None = None) -> None: ...


def run_demo(host: str | None, show: Show) -> None:
    adapters = load_adapters()
    adapter = adapters.get(host) if host else max(adapters.all, key=_has_most_to_show)
    settings = Settings()
    with sample_project(adapter, adapters, Options(settings)) as sample, _team(sample):
        _start_modes(sample)

        def step(command: str, lines: Iterable[Line]) -> None:
            # The sample is gone in a moment, so its commands are shown as they would be inside it.
            inside = (
                (tone, text.replace(f" -C {shlex.quote(str(sample.project))}", "")) for tone, text in lines
            )
            show([("plain", ""), ("heading", f"$ omx {command}"), *inside], base=str(sample.project))

        cwd, options = sample.project, sample.options
        show([("plain", f"A made-up {adapter.title} workspace, in a temporary folder.")])
        step("status", status_lines(status(host=adapter.name, cwd=cwd, options=options)))
        report = cancel(host=adapter.name, cwd=cwd, options=options)
        step(f"cancel --host {adapter.name}", report_lines(report))
        step("status", status_lines(status(host=adapter.name, cwd=cwd, options=options)))
        if report.errors:
            raise OmxError("The demo's cancel failed.")


def _has_most_to_show(adapter: Adapter) -> tuple[bool, int]:
    return any(mode.resume is not None for mode in adapter.modes) and not adapter.signal, len(adapter.links)


def _start_modes(sample: Sample) -> None:
    first, *rest = [mode for mode in sample.adapter.modes if not mode.team] or sample.adapter.modes
    sample.start(first, _SESSION, {"phase": "qa", "task": "make the parser tests pass"})
    for mode in rest[:1]:
        sample.start(mode, _SESSION, {"phase": "executing", "iteration": 7})


@contextlib.contextmanager
def _team(sample: Sample) -> Iterator[None]:
    """Two workers beside a leader, on a tmux server that only the demo knows."""
    layout, env = sample.adapter.teams.tmux, dict(sample.options.env or {})
    socket = tmux.default_socket(env)
    if layout is None or socket is None or shutil.which("tmux") is None:
        yield
        return
    socket.parent.mkdir(0o700)

    def run(*words: str) -> str:
        command = ["tmux", "-f", "/dev/null", "-S", str(socket), *words]
        return subprocess.run(
            command, env=env, cwd=sample.project, capture_output=True, text=True
        ).stdout.strip()

    def pane(*words: str, name: str) -> str:
        return run(
            *words, "-d", "-P", "-F", "#{pane_id}", sys.executable, "-c", _WORKER, str(sample.folder / name)
        )

    try:
        if leader := pane("new-session", name="leader"):
            panes = {
                name: pane("split-window", *_variables(sample, layout, name), name=name)
                for name in ("worker-1", "worker-2")
            }
            workers = [{"name": name, "pane_id": pane_id} for name, pane_id in panes.items()]
            config = {
                "name": _TEAM,
                "leader_pane_id": leader,
                "workers": workers,
                **dict.fromkeys(layout.owner[:1], _SESSION),
            }
            sample.write(sample.state / layout.folder / _TEAM / layout.configs[0], config)
            sample.options.clock.wait(5, lambda: all((sample.folder / name).exists() for name in panes))
        yield
    finally:
        run("kill-server")


def _variables(sample: Sample, layout: TmuxTeams, worker: str) -> list[str]:
    return [
        "-e",
        f"{layout.worker_variables[0]}={_TEAM}/{worker}",
        "-e",
        f"{layout.root_variable}={sample.state}",
    ]
