"""Checks the cases in which oh-my-claudecode reads its state otherwise than one would expect."""

import shutil
from datetime import UTC, datetime, timedelta

from support.box import iso, save


def test_a_ralph_with_a_byte_that_is_not_utf8_ends(box, claude):
    claude.start("ralph")
    path = box.path("claude", "ralph")
    path.write_bytes(path.read_bytes().replace(b"import tests", b"caf\xe9 tests"))
    assert claude.blocks()
    path.write_bytes(path.read_bytes().replace("\ufffd".encode(), b"\xe9"))  # the hook has rewritten it
    assert box.cancel(host="claude").cancelled == ["ralph"]
    assert claude.blocks() is None


def test_the_next_run_is_enforced_at_once_even_after_a_left_over_signal(box, claude):
    claude.start("ralph")
    now = datetime.now(UTC).replace(microsecond=0)
    times = {"requested_at": now.isoformat(), "expires_at": (now + timedelta(seconds=30)).isoformat()}
    for session in ("A", None):
        save(box.path("claude", "cancel-signal", session), {"active": True, "mode": "ralph"} | times)
    others = save(box.path("claude", "cancel-signal", "B"), {"active": True, "mode": "ralph"} | times)
    assert claude.stop() is None

    assert box.cancel(host="claude", session="A").cancelled == ["ralph"]
    assert list(box.repo.rglob("cancel-signal-state.json")) == [others]
    assert box.undo().exit_code == 0
    assert "RALPH LOOP" in claude.stop()

    assert box.cancel(host="claude", session="A").cancelled == ["ralph"]
    claude.start("ralph")
    assert "RALPH LOOP" in claude.stop()


def test_a_ralphthon_ends(box, claude):
    module = "dist/ralphthon/orchestrator.js"
    claude.call(module, "m.initOrchestrator(process.cwd(), 'work', '%1', 'prd.json')")
    assert claude.call(module, "m.readRalphthonState(process.cwd())")["active"]
    assert box.cancel(host="claude").cancelled == ["ralphthon"]
    assert claude.call(module, "m.readRalphthonState(process.cwd())") is None


def test_the_standalone_hook_lets_go_of_a_skill(box, claude):
    hooks = shutil.copytree(claude.folder / "templates/hooks", box.home / ".claude/hooks")
    shutil.copy(claude.folder / "scripts/lib/state-lock.mjs", hooks / "lib")  # as `omc install` does

    def blocks():
        return '"block"' in claude.node(hooks / "persistent-mode.mjs", stdin=claude.payload())

    box.live("claude", "skill-active", skill_name="plan", last_checked_at=iso())
    assert blocks()
    assert box.cancel(host="claude").cancelled == ["skill-active"]
    assert not blocks()


def test_the_code_simplifier_is_named_while_it_is_on(box, claude):
    box.live("claude", "ralph")
    save(box.repo / "a.py", "")
    box.git("add", "a.py")
    assert box.status().notes == []
    save(box.home / ".omc/config.json", {"codeSimplifier": {"enabled": True}})
    report = box.cancel(host="claude")
    assert claude.hook("code-simplifier.mjs")["decision"] == "block"
    assert (report.exit_code, "codeSimplifier.enabled" in report.notes[0]) == (0, True)
