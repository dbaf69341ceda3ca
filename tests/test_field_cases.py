"""Failures that the hosts' users reported, each reduced to its state files.

A test is named after its report: omc is Yeachan-Heo/oh-my-claudecode, omx is Yeachan-Heo/oh-my-codex, rl is
anthropics/claude-plugins-official and cc is anthropics/claude-code. Those about teams, races and real hooks
carry such names in their own folders.
"""

import hashlib
import json
from pathlib import Path

import pytest
from support.box import iso, load, save, tree


def test_omc_1797_one_session_is_inferred(box):
    path = box.live("claude", "ralph")
    result = box.omx("cancel", "--host", "claude")
    assert (result.code, path.exists()) == (0, False)
    assert "session A (inferred" in result.out


def test_omc_1797_two_sessions_need_a_choice(box):
    box.live("claude", "ralph", prompt="fix the parser")
    box.live("claude", "ralph", "B")
    before = tree(box.folder, times=True)
    result = box.omx("cancel", "--host", "claude")
    assert result.code == 3
    for text in (
        "omx cancel --host claude --session A",
        "omx cancel --host claude --session B",
        "fix the parser",
    ):
        assert text in result.out
    assert tree(box.folder, times=True) == before


def test_omc_2743_the_wrong_session_is_told_of_the_right_one(box):
    box.live("claude", "ralph")
    before = tree(box.folder, times=True)
    result = box.omx("cancel", "--host", "claude", "--session", "B")
    assert "omx cancel --host claude --session A" in result.out
    assert "No active" not in result.out
    assert tree(box.folder, times=True) == before


def test_omx_3234_the_pointer_does_not_choose(box):
    a, b = box.live("kimi", "ralph"), box.live("kimi", "ralph", "B")
    save(box.state("kimi") / "session.json", {"session_id": "B"})
    assert box.cancel(host="kimi").exit_code == 3
    box.cancel(host="kimi", session="A")
    assert (load(a)["active"], load(b)["active"]) == (False, True)


@pytest.mark.parametrize(("folder", "session"), [("packages/app", None), ("", "A")])
def test_omc_891_a_root_in_a_subfolder(box, folder, session):
    path = box.live("claude", "ralph", state=box.repo / "packages/app/.omc/state")
    box.cancel(host="claude", session=session, cwd=box.repo / folder)
    assert not path.exists()


@pytest.mark.parametrize("everything", [False, True])
def test_omc_2518_both_copies_end_and_the_other_project_stays(box, everything):
    box.git("remote", "add", "origin", "https://example.invalid/app.git")
    central = box.folder / "central"
    digest = hashlib.sha256(b"https://example.invalid/app.git").hexdigest()[:16]
    states = [
        box.state("claude"),
        *(central / name / "state" for name in (f"repo-{digest}", "web-0123", "repo-0123")),
    ]
    paths = [box.live("claude", "ralph", state=state) for state in states]
    box.cancel(host="claude", all=everything, env={"OMC_STATE_DIR": str(central)})
    assert [path.exists() for path in paths] == [False, False, True, True]


@pytest.mark.parametrize("everything", [False, True])
def test_omc_3873_the_home_root_is_shared(box, everything):
    here, state = save(box.folder / "notes/file", "").parent, box.state("claude", box.home)
    a = box.live("claude", "ralph", "A", state=state, project_path=str(here))
    b = box.live("claude", "ralph", "B", state=state, project_path=str(box.folder / "other"))
    assert box.cancel(host="claude", all=everything, cwd=here).exit_code == 0
    assert (a.exists(), b.exists()) == (False, True)


def test_omc_2118_skill_state_alone(box):
    path = box.live("claude", "skill-active")
    assert box.cancel(host="claude").cancelled == ["skill-active"]
    assert not path.exists()


def test_omc_671_an_unknown_mode_is_reported(box):
    unknown, hud = box.live("claude", "newmode"), box.live("claude", "hud")
    (error,) = box.cancel(host="claude").errors
    assert str(unknown) in error
    box.cancel(host="claude", session="A", force=True)
    assert (unknown.exists(), hud.exists()) == (False, True)


def test_omc_2896_side_files_go(box):
    folder = box.live("claude", "ralph").parent
    for name in (
        "ralph-stop-breaker.json",
        "ralph-last-steer-at",
        "ralph-continue-steer.lock",
        "ralph-verification-state.json",
        "prd.json",
    ):
        save(folder / name, "{}")
    box.cancel(host="claude")
    assert {path.name for path in folder.iterdir()} == {"prd.json"}


def test_omx_2219_an_old_ralph_ends_and_its_pane_stays(box, tmux):
    pane = tmux.session("mine")
    path = box.live("kimi", "ralph", started_at=iso(days=3), tmux_pane_id=pane)
    box.cancel(host="kimi", env=tmux.inside(tmux.split(pane)))
    assert load(path)["current_phase"] == "cancelled"
    assert pane in tmux.panes()


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("host", ["claude", "kimi", "codex"])
def test_omx_3134_another_sessions_team_state(box, host, force):
    box.live(host, "ralplan")
    team = box.live(host, "team", None, session_id="B")
    before = team.read_bytes()
    assert box.cancel(host=host, session="A", force=force).cancelled == ["ralplan"]
    assert team.read_bytes() == before


def test_omc_1744_another_sessions_root_level_autopilot(box):
    autopilot = box.live("claude", "autopilot", None, session_id="B")
    before = autopilot.read_bytes()
    box.live("claude", "ralph")
    assert box.cancel(host="claude", session="A").cancelled == ["ralph"]
    assert autopilot.read_bytes() == before
    assert not box.path("claude", "cancel-signal", None).exists()


def test_cc_53160_only_this_projects_dead_native_team_goes(box):
    exited = box.spawn("true")
    exited.wait()
    client = box.home / ".claude"
    for name, project in (("t1", box.repo), ("t2", box.folder / "other")):
        members = [{"name": "team-lead", "cwd": str(project)}]
        save(client / f"teams/{name}/config.json", {"leadProcess": {"pid": exited.pid}, "members": members})
        save(client / f"tasks/{name}/1.json", {})
    box.live("claude", "team", "A", team_name="t1")
    box.live("claude", "team", "B", team_name="t2")
    before = tree(client)
    assert box.cancel(host="claude", all=True).exit_code == 0
    assert [path.name for folder in ("teams", "tasks") for path in (client / folder).iterdir()] == [
        "t2",
        "t2",
    ]
    box.undo()
    assert tree(client) == before


@pytest.mark.parametrize("host", ["claude", "kimi"])
def test_omc_4016_a_bare_machine(box, host):
    project = box.git_init(box.folder / "mein Prøjekt 日本")
    box.live(host, "ralph", state=box.state(host, project))
    save(box.state(host, project) / "team/t/config.json", {"leader": {"session_id": "A"}, "workers": ["w"]})
    env = {"PATH": str(box.folder / "nowhere"), "LANG": "C", "OMC_STATE_DIR": str(box.folder)}
    result = box.omx("cancel", "--host", host, cwd=project, env=env)
    assert result.code == 0
    assert "Ralph cancelled. Persistent mode deactivated." in result.out
    assert box.status(cwd=project).hosts[0].is_idle


def test_omx_2959_two_ids_are_one_session(box):
    save(box.state("codex") / "session.json", {"session_id": "omx-1", "native_session_id": "native-1"})
    paths = [box.live("codex", "ralph", session) for session in ("omx-1", "native-1")]
    assert box.cancel(host="codex").session == "omx-1"
    assert [load(path)["active"] for path in paths] == [False, False]


def test_omx_3371_a_dead_pointer(box):
    pointer = save(box.state("codex") / "session.json", {"session_id": "A", "pid": 2**22 + 1})
    path = box.live("codex", "ralph")
    assert "ralph: active" in box.omx("status").out
    assert box.cancel(host="codex").exit_code == 0
    assert (load(path)["active"], pointer.exists()) == (False, True)


def test_omx_2876_this_projects_run_folder(box):
    runs = box.home / ".omx-runs"
    entries = [
        {"cwd": str(runs / "ours"), "source_cwd": str(box.repo)},
        {"cwd": str(runs / "theirs"), "source_cwd": str(box.folder / "other")},
        {"cwd": str(box.folder / "outside"), "source_cwd": str(box.repo)},
    ]
    save(runs / "registry.jsonl", "cut sho\n" + "\n".join(map(json.dumps, entries)))
    paths = [box.live("codex", "ralph", state=Path(entry["cwd"], ".omx/state")) for entry in entries]
    box.cancel(host="codex")
    assert [load(path)["active"] for path in paths] == [False, True, True]


@pytest.mark.parametrize("force", [False, True])
def test_omx_1822_only_this_sessions_entry_ends(box, force):
    entries = [
        {"skill": "ralph", "active": True, "session_id": "A"},
        {"skill": "ultraqa", "active": True, "session_id": "B"},
    ]
    path = box.live("codex", "skill-active", None, session_id="A", skill="ralph", active_skills=entries)
    assert box.cancel(host="codex", session="A", force=force).exit_code == 0
    assert load(path)["active_skills"] == [entries[0] | {"active": False, "phase": "cancelled"}, entries[1]]
    assert (load(path)["active"], load(path)["skill"]) == (True, "ultraqa")


def loop_file(box, **fields):
    head = {"active": "true", "iteration": 3, "session_id": "A", "max_iterations": 0} | fields
    lines = "".join(f"{key}: {value}\n" for key, value in head.items())
    return save(box.repo / ".claude/ralph-loop.local.md", f"---\n{lines}---\n\nFix it.\n---\nsession_id: C\n")


@pytest.mark.parametrize("owner", ["", "null"])
def test_rl_1371_an_ownerless_loop_binds_everyone(box, owner):
    path = loop_file(box, session_id=owner)
    assert box.cancel(host="ralph-loop", session="B").cancelled == ["ralph-loop"]
    assert not path.exists()


def test_rl_1197_a_loop_runs_while_its_file_exists(box):
    path = loop_file(box, active="false")
    settings = save(box.repo / ".claude/other-plugin.local.md", "---\nenabled: true\n---\n")
    assert box.cancel(host="ralph-loop", session="B").cancelled == []
    assert box.cancel(env={"CLAUDE_CODE_SESSION_ID": "A"}).cancelled == ["ralph-loop"]
    box.cancel(all=True)
    assert (path.exists(), settings.exists()) == (False, True)
