"""Checks what keeps an oh-my-codex session going although no record says `active`. Its hook is the judge."""

import json

from support.box import load, save, tree

DONE = "I will now mark the goal complete."


def blocks(codex, message=""):
    answer = codex.hook("Stop", last_assistant_message=message)
    return answer.get("stopReason", answer["reason"]) if answer.get("decision") == "block" else None


def test_a_pending_question_is_cleared(box, codex):
    codex.open_session()
    question = {"obligation_id": "q1", "status": "pending"}
    path = box.live(
        "codex", "deep-interview", active=False, current_phase="intent-first", question_enforcement=question
    )
    assert blocks(codex) == "deep_interview_question_required"
    assert box.cancel(host="codex").cancelled == ["deep-interview"]
    assert blocks(codex) is None
    assert load(path)["question_enforcement"]["status"] == "cleared"


def test_a_ralph_that_is_complete_without_its_audit_ends(box, codex):
    codex.open_session()
    audit = {"passed": True, "checklist": ["it imports"], "evidence": "12 tests pass"}
    save(box.repo / "audit.json", audit)
    for proof in ({"completion_audit": audit}, {"completion_audit_path": "audit.json"}):
        box.live("codex", "ralph", active=False, current_phase="complete", **proof)
        assert (blocks(codex), box.cancel(host="codex").cancelled) == (None, [])

    box.live("codex", "ralph", active=False, current_phase="complete", completion_audit={"passed": True})
    assert blocks(codex).startswith("ralph_completion_audit")
    assert "no audit has passed" in box.status().hosts[0].sessions[0].modes[0].warning
    assert box.cancel(host="codex").cancelled == ["ralph"]
    assert blocks(codex) is None


def test_the_current_goal_of_a_plan_is_released_and_comes_first_next_time(box, codex):
    codex.open_session()
    module = "dist/ultragoal/artifacts.js"
    goals = [{"title": name, "objective": f"Write the {name}"} for name in ("importer", "exporter")]
    codex.call(module, f"m.createUltragoalPlan(process.cwd(), {json.dumps({'brief': 'b', 'goals': goals})})")
    started = codex.call(module, "m.startNextUltragoal(process.cwd())")["goal"]["id"]
    assert blocks(codex, DONE) == "ultragoal_codex_goal_snapshot_required"
    before = tree(box.repo / ".omx/ultragoal")
    assert box.cancel(host="codex", session="B").still_active[0].session == "A"
    assert tree(box.repo / ".omx/ultragoal") == before

    for request in ({}, {"all": True}):
        report = box.cancel(host="codex", **request)
        assert (report.exit_code, report.cancelled) == (0, ["ultragoal"])
        assert blocks(codex, DONE) is None
        assert codex.call(module, "m.startNextUltragoal(process.cwd())")["goal"]["id"] == started


def test_an_unfinished_performance_goal_is_named_with_a_command_that_works(box, codex):
    codex.open_session()
    goal = {"objective": "Be faster", "evaluatorCommand": "true", "evaluatorContract": "exit 0"}
    codex.call(
        "dist/performance-goal/artifacts.js", f"m.createPerformanceGoal(process.cwd(), {json.dumps(goal)})"
    )
    finished = save(box.repo / ".omx/goals/performance/old/state.json", {"status": "complete"})
    assert blocks(codex, DONE) == "performance-goal_codex_goal_snapshot_required"
    report = box.cancel(host="codex")
    assert (report.exit_code, "performance goal" in report.errors[0]) == (1, True)

    assert box.run("sh", "-c", report.still_active[0].command).code == 0
    assert blocks(codex, DONE) is None
    assert finished.exists()


def test_a_queued_follow_up_is_not_delivered_until_an_undo(box, codex):
    codex.open_session()
    inject = "m.injectExecFollowup({cwd: process.cwd(), sessionId: 'A', prompt: 'now the exporter'})"
    codex.call("dist/exec/followup.js", inject)
    report = box.cancel(host="codex")
    assert report.actions[0].details == ["not delivered: now the exporter"]
    assert blocks(codex) is None
    assert box.undo().exit_code == 0
    assert blocks(codex).startswith("exec_followup_pending")
    assert box.cancel(host="codex").cancelled == []


def test_auto_nudge_is_named_until_it_is_turned_off(box, codex):
    codex.open_session()
    assert blocks(codex, "I can keep going") == "auto_nudge"
    report = box.cancel(host="codex")
    settings = box.home / ".codex/.omx-config.json"
    assert report.exit_code == 0
    assert report.notes == box.status().notes
    assert report.notes[0].endswith(f"set autoNudge.enabled to false in {settings}")

    save(settings, {"autoNudge": {"enabled": False}})
    assert blocks(codex, "I can keep going with it") is None
    assert box.cancel(host="codex").notes == []


def test_a_reset_names_a_dead_pointer_that_keeps_the_host_from_starting(box, codex):
    def can_start():
        launch = "m.establishLaunchSessionBinding(process.cwd(), 'next').then(result => result.kind)"
        return codex.call("dist/hooks/session.js", launch) == "committed-released"

    owner = codex.open_session()
    assert "free to start fresh" in box.cancel(host="codex", all=True).closing[0]
    owner.kill()
    owner.wait()
    assert not can_start()
    report = box.cancel(host="codex", all=True)
    assert (report.exit_code, report.closing) == (0, [])
    assert "omx session pointer recover" in report.manual_steps[0]

    codex.node(codex.folder / codex.cli, "session", "pointer", "recover")
    assert can_start()
