"""oh-my-codex's own Stop hook is the judge."""

import fcntl
import os

import pytest
from support.box import load, tree


def start(codex, mode):
    if mode == "ralph":  # it has no keyword
        codex.start("ralph", current_phase="executing")
    else:
        codex.prompt(f"${mode} build the importer in src/a.py")


@pytest.mark.parametrize(
    ("mode", "following"),
    [
        ("autopilot", "autopilot"),
        ("ultraqa", "ultraqa"),
        ("ralplan", "ralplan"),
        ("ralph", "ralph"),
        ("ralph", "autopilot"),
        ("autopilot", "ultraqa"),
    ],
)
def test_stop_hook_lets_go_and_enforces_the_next_run(box, codex, mode, following):
    codex.open_session()
    start(codex, mode)
    assert mode in codex.blocks()
    assert box.omx("cancel", "--host", "codex").code == 0
    assert codex.blocks() is None
    assert codex.active() == []
    start(codex, following)
    assert following in codex.blocks()


def test_naming_a_mode_ends_only_its_entry(box, codex):
    codex.open_session()
    start(codex, "autopilot")
    start(codex, "ralph")
    assert box.cancel("ralph", host="codex").exit_code == 0
    skills = load(box.path("codex", "skill-active"))
    assert {entry["skill"]: entry["active"] for entry in skills["active_skills"]} == {
        "autopilot": True,
        "ralph": False,
    }
    assert skills["active"] is True
    assert load(box.path("codex", "autopilot"))["active"] is True


def test_the_native_id_names_the_session(box, codex):
    codex.open_session("omx-1", native="native-1")
    codex.prompt("$autopilot build the importer in src/a.py", "native-1")
    assert codex.blocks("native-1")
    assert box.omx("cancel", env={"CODEX_SESSION_ID": "native-1"}).code == 0
    assert codex.blocks("native-1") is None


def test_omx_waits_for_the_mutex_that_the_host_made(box, codex):
    codex.open_session()
    start(codex, "autopilot")
    (mutex,) = (box.repo / ".omx-state-locks").glob("*.mutex")
    before = tree(codex.state)
    with mutex.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        report = box.cancel(host="codex")
    assert report.errors == [f"{mutex} is held by process {os.getpid()}"]
    assert tree(codex.state) == before
