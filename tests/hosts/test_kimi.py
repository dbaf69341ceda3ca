"""oh-my-kimi's own modules and watcher are the judge."""

from datetime import datetime

import pytest
from support.box import load, save, tree


@pytest.mark.parametrize("has_session", [True, False])
@pytest.mark.parametrize(
    "mode", ["autopilot", "ralph", "ultrawork", "ultraqa", "ralplan", "deep-interview", "team"]
)
def test_host_lists_no_active_mode(box, kimi, mode, has_session):
    if has_session:
        kimi.open_session()
    kimi.start(mode)
    assert kimi.active() == [mode]
    assert box.omx("cancel", "--host", "kimi").code == 0
    assert kimi.active() == []


def test_ralph_contract(box, kimi):
    kimi.open_session()
    kimi.start("ralph", current_phase="executing", linked_ultrawork=True, linked_ecomode="true")
    linked = [save(box.path("kimi", mode), {"active": True}) for mode in ("ultrawork", "ecomode")]
    other = box.live("kimi", "ralph", "B").parent
    untouched = tree(other, times=True)
    assert kimi.steers_ralph()
    assert box.omx("cancel", "ralph", env={"OMK_SESSION_ID": "A"}).code == 0
    assert not kimi.steers_ralph()
    assert kimi.active() == []
    ralph = load(box.path("kimi", "ralph"))
    assert (ralph["active"], ralph["current_phase"], ralph["task_description"]) == (
        False,
        "cancelled",
        "a task",
    )
    assert datetime.fromisoformat(ralph["completed_at"]).utcoffset().total_seconds() == 0
    assert kimi.call(
        "dist/ralph/contract.js", f"m.validateAndNormalizeRalphState({box.path('kimi', 'ralph').read_text()})"
    )["ok"]
    assert [load(path)["active"] for path in linked] == [False, False]
    assert tree(other, times=True) == untouched


def test_ralph_written_before_its_session_is_found(box, kimi):
    kimi.start("ralph", current_phase="executing")
    kimi.open_session()
    assert kimi.active() == ["ralph"]
    assert box.cancel(host="kimi", session="A").cancelled == ["ralph"]
    assert kimi.active() == []


@pytest.mark.parametrize("force", [False, True])
def test_no_root_level_copy_is_uncovered(box, kimi, force):
    kimi.start("ultraqa")
    kimi.open_session()
    kimi.start("ultraqa")
    assert box.cancel(host="kimi", session="A", force=force).exit_code == 0
    assert kimi.active() == []


def test_skill_state_is_not_turned_on_again(box, kimi):
    kimi.open_session()
    activation = "{stateDir: '.omk/state', text: '$ralph fix the tests', sessionId: 'A'}"
    kimi.call("dist/hooks/keyword-detector.js", f"m.recordSkillActivation({activation})")
    assert kimi.active() == ["skill-active"]
    assert box.cancel(host="kimi").cancelled == ["skill-active"]
    assert kimi.active() == []
    stored = (kimi.state / "skill-active-state.json").read_text()
    assert (
        kimi.call("dist/scripts/notify-hook/auto-nudge.js", f"m.normalizeSkillActiveState({stored})")["phase"]
        == "completing"
    )


def test_reset_spares_the_running_host(box, kimi):
    kimi.open_session()
    kimi.start("ralph", current_phase="executing")
    assert kimi.steers_ralph()
    own = [kimi.state / "session.json", kimi.state / "notify-fallback-state.json"]
    before = [path.read_bytes() for path in own]
    assert (
        "All oh-my-kimi modes cleared. You are free to start fresh."
        in box.omx("cancel", "--host", "kimi", "--all").out
    )
    assert [path.read_bytes() for path in own] == before
    assert kimi.active() == []
