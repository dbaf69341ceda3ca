"""oh-my-claudecode's own hooks are the judge."""

import json
import shutil

import pytest
from support.box import load, save, tree

BLOCKING = ["ralph", "autopilot", "workflow", "ultragoal", "ultrapilot", "pipeline", "team", "omc-teams"]


def here(box, claude):
    return box.repo


def subfolder(box, claude):
    return save(box.repo / "packages/app/file", "").parent


def linked_worktree(box, claude):
    box.git("worktree", "add", "-q", box.folder / "linked")
    return box.folder / "linked"


def central(box, claude):
    box.git("remote", "add", "origin", "https://example.invalid/acme/app.git")
    box.env["OMC_STATE_DIR"] = str(box.folder / "central")
    return box.repo


def central_worktree(box, claude):
    central(box, claude)
    return linked_worktree(box, claude)


def central_by_settings(box, claude):
    claude.env["OMC_STATE_DIR"] = str(box.folder / "central")
    save(box.home / ".claude/settings.json", {"env": {"OMC_STATE_DIR": claude.env["OMC_STATE_DIR"]}})
    return box.git_init(box.folder / "my app.v2 😀")


def outside_git(box, claude):
    return save(box.folder / "notes/file", "").parent


def central_outside_git(box, claude):
    central(box, claude)
    return outside_git(box, claude)


def marked_workspace(box, claude):
    save(box.folder / "ws/.omc-workspace", {"id": "my ws"})
    return box.git_init(box.folder / "ws/api")


def central_marked_workspace(box, claude):
    central(box, claude)
    return marked_workspace(box, claude)


def submodule(box, claude):
    box.git(
        "-c", "protocol.file.allow=always", "submodule", "add", "-q", box.git_init(box.folder / "lib"), "sub"
    )
    return box.repo / "sub"


def central_submodule(box, claude):
    central(box, claude)
    return save(submodule(box, claude) / "deep/file", "").parent


def assert_released(box, claude, mode, cwd):
    claude.start(mode, cwd=cwd)
    assert claude.blocks(cwd=cwd)
    result = box.omx("cancel", "--host", "claude", cwd=cwd)
    assert result.code == 0, result.out
    assert claude.blocks(cwd=cwd) is None


@pytest.mark.parametrize("place", [here, subfolder, linked_worktree, central])
@pytest.mark.parametrize("mode", BLOCKING)
def test_stop_hook_lets_go(box, claude, mode, place):
    assert_released(box, claude, mode, place(box, claude))


@pytest.mark.parametrize(
    "place",
    [
        central_worktree,
        central_by_settings,
        outside_git,
        central_outside_git,
        marked_workspace,
        central_marked_workspace,
        submodule,
        central_submodule,
    ],
)
def test_every_root_of_the_host_is_found(box, claude, place):
    assert_released(box, claude, "ralph", place(box, claude))


def test_another_session_keeps_blocking(box, claude):
    claude.start("ralph", "A")
    claude.start("ralph", "B")
    assert box.omx("cancel", env={"CLAUDE_CODE_SESSION_ID": "A"}).code == 0
    assert claude.stop("B")
    assert claude.blocks("A") is None


def test_undo_makes_the_host_block_again(box, claude):
    claude.start("ralph")
    box.cancel(host="claude")
    assert claude.stop() is None
    box.undo()
    assert claude.stop()


def test_state_written_by_the_hosts_tools_is_cancelled(box, claude):
    modes = ["team", "self-improve", "autoresearch", "deep-interview"]
    listing = ("state_list_active", {"session_id": "A"})
    *_, listed = claude.tools(
        *(("state_write", {"mode": mode, "session_id": "A", "active": True}) for mode in modes), listing
    )
    assert all(mode in listed for mode in modes)
    assert box.cancel(host="claude").cancelled == modes
    assert "No modes are currently active" in claude.tools(listing)[0]


@pytest.mark.parametrize("fields", [{"active": "false"}, {"active": 1}, {"active": []}])
def test_whatever_the_host_takes_for_active_is_cancelled(box, claude, fields):
    box.live("claude", "ralph", **fields)
    assert claude.blocks()
    assert box.cancel(host="claude").cancelled == ["ralph"]
    assert claude.blocks() is None


@pytest.mark.parametrize("folder", [None, "B"])
def test_a_sessions_record_counts_wherever_it_lies(box, claude, folder):
    box.live("claude", "ralph", folder, session_id="A")
    assert claude.blocks()
    assert box.cancel(host="claude", session="A").exit_code == 0
    assert claude.blocks() is None


def test_omc_3630_ultragoal_guard_is_released_from_a_terminal(box, claude):
    claude.start("ultragoal")
    save(box.repo / ".omc/ultragoal/goals.json", {"goals": [{"status": "pending"}]})
    save(box.repo / ".omc/ultragoal/ledger.jsonl", '{"event": "start"}\n')
    durable = tree(box.repo / ".omc/ultragoal", times=True)
    assert claude.denies_tools()
    assert box.omx("cancel", "--host", "claude").code == 0
    assert not claude.denies_tools()
    assert tree(box.repo / ".omc/ultragoal", times=True) == durable


def test_ownerless_ultragoal_guard_binds_the_session(box, claude):
    box.live("claude", "ultragoal", None, project_path=str(box.repo), objective="ship it")
    assert claude.denies_tools()
    assert box.cancel(host="claude", session="A").cancelled == ["ultragoal"]
    assert not claude.denies_tools()


@pytest.fixture
def workflow(box, claude):
    """A named workflow in its second stage."""
    claude.start("workflow")
    claude.finish_stage("ralplan")
    assert claude.blocks()
    path = box.path("claude", "autopilot")
    assert load(path)["phase"] == "execution"
    return path


def test_paused_workflow_resumes_through_the_host(box, claude, workflow):
    before = load(workflow)
    assert box.cancel(host="claude").exit_code == 0
    assert list(load(workflow).items()) == list((before | {"active": False}).items())
    assert claude.blocks() is None
    claude.prompt("/autopilot --workflow flow carry on")
    after = load(workflow)
    assert (after["active"], after["workflowRunId"], after["phase"]) == (
        True,
        before["workflowRunId"],
        "execution",
    )
    assert claude.blocks()


def replace_transcript(state, transcript):
    shutil.move(shutil.copy(transcript, f"{transcript}.new"), transcript)


def grow_a_huge_line(state, transcript):
    with transcript.open("a") as file:
        print(json.dumps({"image": "x" * 9_000_000}), file=file)


DAMAGE = {
    "phase": lambda state, _: state.update(phase="cancelled"),
    "run id": lambda state, _: state.update(workflowRunId=None),
    "prompt": lambda state, _: state.update(prompt=" "),
    "hash": lambda state, _: state["workflow"].update(workflowName="other"),
    "extra key": lambda state, _: state["pipelineTracking"].update(note=1),
    "revision": lambda state, _: state["pipelineTracking"].update(trackingRevision=0),
    "stage": lambda state, _: state["pipelineTracking"]["stages"][0].update(status="active"),
    "observation": lambda state, _: state["pipelineTracking"]["completionObservations"][0].update(
        byteOffset=1
    ),
    "rewritten transcript": lambda _, transcript: transcript.write_text(transcript.read_text().upper()),
    "replaced transcript": replace_transcript,
    "huge line": grow_a_huge_line,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_workflow_that_the_host_rejects_needs_force(box, claude, workflow, damage):
    state = load(workflow) | {"active": False}
    DAMAGE[damage](state, claude.transcript())
    save(workflow, state)
    box.live("claude", "pipeline")
    assert "AUTOPILOT WORKFLOW" in claude.blocks()
    before = tree(box.repo)
    report = box.cancel(host="claude")
    assert report.exit_code == 1
    assert "integrity" in report.errors[0]
    assert "--force" in report.errors[0]
    assert tree(box.repo) == before
    assert box.cancel(host="claude", session="A", force=True).exit_code == 0
    assert claude.blocks() is None


def test_resume_carries_a_workflow_on(box, claude, workflow):
    run = load(workflow)["workflowRunId"]
    box.cancel(host="claude")
    assert box.omx("resume").code == 0
    assert "integrity" not in claude.stop()
    assert (load(workflow)["workflowRunId"], load(workflow)["phase"]) == (run, "execution")


@pytest.mark.parametrize("deleted", [False, True])
def test_resume_carries_a_stale_autopilot_on_at_its_phase(box, claude, deleted):
    claude.start("autopilot")
    path = box.path("claude", "autopilot")
    long_ago = "2020-01-01T00:00:00Z"
    save(path, load(path) | {"phase": "qa", "started_at": long_ago, "last_checked_at": long_ago})
    assert box.omx("cancel", "--host", "claude").code == 0
    if deleted:
        path.unlink()
    assert box.omx("resume", "--host", "claude").code == 0
    assert "Phase: qa" in claude.stop()
