"""`omx state` and `omx resume`."""

import hashlib

import pytest
from support.box import load, save, tree


def modes(result):
    return {
        (each["session"], mode["mode"], mode["state"])
        for host in result.json["hosts"]
        for each in host["sessions"]
        for mode in each["modes"]
    }


def test_list_active_and_get_status(box):
    box.live("kimi", "ralph")
    box.live("kimi", "autopilot", active=False)
    box.live("kimi", "ultraqa", "B")
    assert modes(box.omx("state", "list-active", "--json")) == {
        ("A", "ralph", "active"),
        ("B", "ultraqa", "active"),
    }
    assert modes(box.omx("state", "list-active", "--json", "--session", "B")) == {("B", "ultraqa", "active")}
    assert modes(box.omx("state", "get-status", "--json", "--session", "A")) == {
        ("A", "ralph", "active"),
        ("A", "autopilot", "paused"),
    }
    box.live("kimi", "ralph", "B")
    for command in (
        ["get-status"],
        ["read", "ralph"],
        ["write", "ralph", "--set", "a=1"],
        ["clear", "ralph"],
    ):
        result = box.omx("state", *command, "--json")
        assert result.code == 3
        assert result.json["choices"][0]["command"].startswith(f"omx state {command[0]}")


def test_read_gives_the_hash_that_the_host_computes(box):
    save(box.path("claude", "autopilot"), {"active": False, "started_at": "then", "prompt": "größer"})
    found = box.omx("state", "read", "autopilot", "--json").json
    compact = '{"active":false,"started_at":"then","prompt":"größer"}'
    assert (found["run_id"], found["sha256"]) == ("then", hashlib.sha256(compact.encode()).hexdigest())
    assert box.omx("state", "read", "ralph", "--json").json["state"] is None


def test_write_is_a_narrow_guarded_merge_that_can_be_undone(box):
    path = box.live("claude", "autopilot", started_at="run-1", phase="qa")
    before, digest = load(path), box.omx("state", "read", "autopilot", "--json").json["sha256"]
    write = (
        "state",
        "write",
        "autopilot",
        "--set",
        "active=false",
        "--set",
        "note=NaN",
        "--data",
        '{"n": [1]}',
    )
    for guard in (["--run-id", "run-2"], ["--sha256", "0" * 64]):
        assert (box.omx(*write, *guard).code, load(path)) == (1, before)
    assert box.omx(*write, "--run-id", "run-1", "--sha256", digest).code == 0
    assert list(load(path).items()) == list((before | {"n": [1], "active": False, "note": "NaN"}).items())
    box.undo()
    assert load(path) == before


@pytest.mark.parametrize("arguments", [[], ["--set", "active"], ["--data", "[1]"], ["--data", "{"]])
def test_a_bad_write_is_bad_usage(box, arguments):
    box.live("kimi", "ralph")
    assert box.omx("state", "write", "ralph", *arguments).code == 2


@pytest.mark.parametrize("is_central", [False, True])
@pytest.mark.parametrize("folder", ["repo", "home"])
def test_write_starts_a_mode_where_the_host_enforces_it(box, claude, folder, is_central):
    cwd = box.repo if folder == "repo" else save(box.home / "notes/file", "").parent
    box.env |= {"OMC_STATE_DIR": str(box.folder / "central")} if is_central else {}
    write = ("state", "write", "ralph", "--host", "claude", "--session", "A", "--set", "active=true")
    assert box.omx(*write, cwd=cwd).code == 0
    assert claude.blocks(cwd=cwd)


def test_write_does_not_break_a_named_workflow(box, claude):
    claude.start("workflow")
    result = box.omx("state", "write", "autopilot", "--set", "phase=cancelled")
    assert (result.code, load(box.path("claude", "autopilot"))["phase"]) == (1, "ralplan")


def test_clear_takes_one_mode_of_one_session(box):
    paths = [
        box.live("kimi", "ralph", linked_ultrawork=True),
        box.live("kimi", "ultrawork"),
        box.live("kimi", "ralph", "B", active=False),
    ]
    assert box.omx("state", "clear", "ralph", "--json").json["cancelled"] == ["ralph"]
    assert [path.exists() for path in paths] == [False, True, True]


def test_resume_chooses_among_paused_sessions(box):
    paths = [box.live("kimi", "autopilot", session, current_phase="qa") for session in "AB"]
    before = load(paths[1])
    for session in "AB":
        box.cancel(session=session)
    box.live("kimi", "ralph", "C")
    assert box.omx("resume").code == 3
    assert "--session A" in box.omx("resume", "--session", "C").out
    assert "at phase: qa" in box.omx("resume", "--session", "B").out
    assert (load(paths[0])["active"], load(paths[1])) == (False, before)
    assert box.omx("resume", "--json").json["session"] == "A"


@pytest.mark.parametrize("fate", ["reset", "finished", "restarted"])
def test_resume_does_not_bring_back_what_is_over(box, fate):
    path = box.live("claude", "autopilot", phase="qa")
    box.cancel()
    if fate == "reset":
        box.cancel(all=True)
    else:
        save(path, {"active": fate == "restarted", "phase": "complete"})
    before = tree(box.repo)
    assert box.omx("resume", "--json").json["resumed"] == []
    assert tree(box.repo) == before


def test_the_choices_for_an_ambiguous_prefix_repeat_the_read(box):
    for digit in "12":
        box.live("kimi", "ralph", f"abcd{digit}000-0000-4000-8000-000000000000")
    result = box.omx("state", "read", "ralph", "--session", "abcd", "--json")
    assert result.code == 3
    assert result.json["choices"][0]["command"].startswith("omx state read ralph ")
