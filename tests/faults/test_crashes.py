"""A kill, a full disk or a refusal at every step of a cancel, a reset and an undo."""

import contextlib
import itertools
import re
import shutil
import sqlite3
import stat

import pytest
from support.box import iso, save, tree
from support.faults import NEVER_REACHED, run_with_fault
from support.teams import Team

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
FAULTS = ["kill", "full", "denied"]


def linked_modes(box):
    box.live("claude", "autopilot", phase="qa")
    box.live("claude", "ralph", linked_team=True)
    save(box.path("claude", "ralph").with_name("ralph-stop-breaker.json"), {})
    box.live("claude", "team")
    box.live("claude", "pipeline", "B", started_at=iso(hours=5))  # what a careless rerun would infer
    return {"modes": ["autopilot"], "host": "claude"}


def team_and_overlay(box):
    box.live("kimi", "ralph", linked_ultrawork=True)
    box.live("kimi", "ultrawork")
    box.live("kimi", "team", team_name="fix", linked_ralph=True)
    save(Team(box).record().folder / "tasks/1.json", {})
    save(box.repo / "AGENTS.md", "mine\n\n<!-- OMK:TEAM:WORKER:START -->\n<!-- OMK:TEAM:WORKER:END -->\n")
    return {"modes": ["ralph"], "host": "kimi"}


def reset(box):
    box.live("claude", "autopilot")
    box.live("claude", "ralph", "B")
    save(box.state("claude") / "checkpoints/a/b.json", {})
    (box.state("claude") / "boulder.json").symlink_to("nowhere")
    return {"host": "claude", "all": True}


def swarm(box):
    state = box.state("kimi")
    save(state / "swarm-active.marker", "")
    with contextlib.closing(sqlite3.connect(state / "swarm.db")) as db:
        db.executescript(
            "CREATE TABLE tasks (status, claimed_by, claimed_at);"
            "INSERT INTO tasks VALUES ('claimed', 'x', 1);"
            "CREATE TABLE swarm_session (active, completed_at);"
        )
    return {"host": "kimi"}


class Scene:
    """A workspace that can be put back, and what it holds before and after an undisturbed cancel."""

    def __init__(self, box, build):
        self.box, self.request = box, build(box)
        self.modes = self.request.pop("modes", [])
        shutil.copytree(
            box.repo, box.folder / "pristine", symlinks=True, ignore=shutil.ignore_patterns(".git")
        )
        self.start = tree(box.repo)
        assert self.cancel().exit_code == 0
        self.end = self.now()
        assert self.end != timeless(self.start)

    def cancel(self):
        return self.box.cancel(*self.modes, **self.request)

    def rewind(self):
        for folder in (*self.box.repo.glob(".om?"), self.box.home / ".local"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.box.folder / "pristine", self.box.repo, symlinks=True, dirs_exist_ok=True)

    def files(self):
        """Without omx's own: a fallback journal, or a lock or temporary file that it could not remove."""
        own = re.compile(r"\.omx-journal|\.omx-cli-|\.lock")
        return {name: content for name, content in tree(self.box.repo).items() if not own.search(name)}

    def now(self):
        return timeless({name: content for name, content in self.files().items() if content != stat.S_IFDIR})

    def assert_whole(self):
        old = timeless(self.start)
        for name, content in self.now().items():
            assert content in (old.get(name), self.end.get(name)), name
        assert old.keys() & self.end.keys() <= self.now().keys()

    def assert_undone(self, *, is_spotless):
        assert self.box.undo().exit_code == 0
        assert (tree(self.box.repo) if is_spotless else self.files()) == self.start


def timeless(files):
    def blank(content):
        return (
            (re.sub(rb"\d{4}-\d\d-\d\dT[\d:.]+Z", b"", content[0]), content[1])
            if isinstance(content, tuple)
            else content
        )

    return {name: blank(content) for name, content in files.items()}


@pytest.mark.parametrize("then", ["rerun", "undo"])
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("build", [linked_modes, team_and_overlay, reset, swarm])
def test_a_fault_at_every_step_of_a_cancel(box, build, fault, then):
    scene = Scene(box, build)
    for nth in itertools.count(1):
        scene.rewind()
        code = run_with_fault(scene.cancel, fault, nth)
        if code == NEVER_REACHED:
            break
        scene.assert_whole()
        if code == 0:
            assert scene.now() == scene.end, f"a false success at step {nth}"
        elif then == "rerun":
            assert scene.cancel().exit_code == 0
            assert scene.now() == scene.end, f"unfinished after step {nth}"
        scene.assert_undone(is_spotless=fault == "kill")
    assert nth > 20


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("build", [linked_modes, team_and_overlay, reset])
def test_a_fault_at_every_step_of_an_undo(box, build, fault):
    scene = Scene(box, build)
    for nth in itertools.count(1):
        scene.rewind()
        scene.cancel()
        code = run_with_fault(box.undo, fault, nth)
        if code == NEVER_REACHED:
            break
        scene.assert_whole()
        if code == 0:
            assert scene.files() == scene.start, f"a false success at step {nth}"
        scene.assert_undone(is_spotless=fault == "kill")
    assert nth > 20
