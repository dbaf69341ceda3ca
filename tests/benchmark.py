"""Times omx beside its floor and the hosts' own tools, taking turns, and prints ratios of medians.

Usage: python tests/benchmark.py [cancel] [hook] [scale]
"""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from support.box import Box, load, save
from support.real import Claude, Kimi

ROUNDS = 21
OMX = str(Path(sys.executable).with_name("omx"))
FLOOR = """
import typer
from pydantic_settings import BaseSettings

class Settings(BaseSettings):
    grace: float = 15

app = typer.Typer()

@app.command()
def cancel():
    Settings()

app()
"""


def run(box, *command, stdin="", env=None):
    """Run a command to its end, and return its peak memory in MB."""
    child = box.spawn(*command, env=env, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    with child.stdin:
        child.stdin.write(stdin)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def in_turns(contenders, rounds=ROUNDS):
    """Each contender is a set-up and the work to time. Returns the median seconds of each."""
    times = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, (set_up, work) in contenders.items():
            set_up()
            start = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}  # the first round warms up


def compare(times, name, other, target=None):
    ratio = times[name] / times[other]
    verdict = f", target {target}: {'met' if ratio <= target else 'MISSED'}" if target else ""
    sides = (f"{each} ({times[each] * 1000:.0f} ms)" for each in (name, other))
    print(f"{' / '.join(sides)} = {ratio:.2f}{verdict}")


def cancel(box):
    claude, kimi = Claude(box), Kimi(box)
    floor = save(box.folder / "floor.py", FLOOR)
    session = {"session_id": "A"}
    procedure = [("state_list_active", session), ("state_get_status", session)]
    procedure += [
        (tool, session | {"mode": mode})
        for tool, mode in (("state_read", "ralph"), ("state_clear", "ralph"), ("state_clear", "skill-active"))
    ]

    procedure.append(("state_list_active", session))  # omx looks again too

    def start_kimi():
        box.live("kimi", "ralph", None)

    def start_claude():
        box.live("claude", "ralph")

    times = in_turns(
        {
            "the floor": (int, lambda: run(box, sys.executable, floor)),
            "omx cancel --host kimi": (start_kimi, lambda: run(box, OMX, "cancel", "--host", "kimi")),
            "omx cancel": (start_kimi, lambda: run(box, OMX, "cancel")),
            "omk cancel": (
                start_kimi,
                lambda: run(box, "node", kimi.folder / kimi.cli, "cancel", env=kimi.env),
            ),
            "omx cancel --host claude": (start_claude, lambda: run(box, OMX, "cancel", "--host", "claude")),
            "the host's state tools": (start_claude, lambda: claude.tools(*procedure)),
        }
    )
    compare(times, "omx cancel --host kimi", "the floor", 1.2)
    compare(times, "omx cancel", "the floor", 1.2)
    compare(times, "omx cancel --host kimi", "omk cancel")
    compare(times, "omx cancel --host claude", "the host's state tools", 1.0)
    compare(times, "omx cancel --host claude", "the floor")


def hook(box):
    assert box.omx("hook", "install", "--host", "claude").code == 0
    (command,) = (
        each["command"]
        for each in load(box.home / ".claude/settings.json")["hooks"]["UserPromptSubmit"][0]["hooks"]
    )
    payload = json.dumps(
        {
            "session_id": "A",
            "cwd": str(box.repo),
            "hook_event_name": "UserPromptSubmit",
            "prompt": "fix the tests",
        }
    )
    times = in_turns(
        {
            "python -c pass": (int, lambda: run(box, sys.executable, "-c", "pass")),
            "the idle hook, through sh": (int, lambda: run(box, "sh", "-c", command, stdin=payload)),
        },
        rounds=101,
    )
    compare(times, "the idle hook, through sh", "python -c pass", 1.5)


def scale(box):
    def sessions(number):
        for folder in (box.repo / ".omc", box.journal):
            shutil.rmtree(folder, ignore_errors=True)
        for index in range(number):
            box.live("claude", "ralph", f"session-{index}", iteration=3, prompt="fix the failing tests " * 10)

    def folders(number):
        sessions(1)
        for index in range(number):
            (box.repo / f"src/{index % 40}/{index % 1000}/{index}").mkdir(parents=True, exist_ok=True)

    for build, unit, sizes in ((sessions, "sessions", (1000, 10_000)), (folders, "folders", (5000, 50_000))):
        for command in (["status"], ["cancel", "--all"]):
            shutil.rmtree(box.repo / "src", ignore_errors=True)
            seconds, peaks = {}, {}
            for size in sizes:

                def work(size=size, command=command, peaks=peaks):
                    peaks[size] = run(box, OMX, *command, "--host", "claude")

                seconds |= in_turns({size: (lambda size=size, build=build: build(size), work)}, rounds=1)
            facts = ", ".join(
                f"{size} {unit} in {seconds[size]:.2f} s and {peaks[size]:.0f} MB" for size in sizes
            )
            growth = seconds[sizes[1]] / seconds[sizes[0]]
            print(f"omx {' '.join(command)}: {facts}; 10 times the work takes {growth:.1f} times as long")


if __name__ == "__main__":
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
    for part in sys.argv[1:] or ["cancel", "hook", "scale"]:
        with Box() as sandbox:
            {"cancel": cancel, "hook": hook, "scale": scale}[part](sandbox)
