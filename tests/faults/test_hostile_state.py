"""State that is broken, or came with a cloned repository."""

import contextlib
import json
import os
import shutil

import pytest
from support.box import load, save, tree, without_root_powers
from support.teams import Team, process

from omx import api

CAPPED = ("prlimit", f"--as={600 << 20}", "--cpu=10")


def sparse(path):
    with save(path, "").open("r+b") as file:
        file.truncate(20 << 30)


BROKEN = {
    "cut short": (lambda path: save(path, '{"active": tr'), "not valid JSON"),
    "empty": (lambda path: save(path, ""), "empty"),
    "a list": (lambda path: save(path, [1]), "not a JSON object"),
    "binary": (lambda path: save(path, b'{"a": \xff\xfe}'), "not valid JSON"),
    "deep": (lambda path: save(path, '{"a":' + "[" * 500_000), "nested too deeply"),
    "huge": (lambda path: save(path, b" " * (17 << 20)), "larger than 16 MiB"),
    "a pipe": (os.mkfifo, "not a regular file"),
    "a folder": (lambda path: save(path / "inside", "x"), "not a regular file"),
    "a link to a device": (lambda path: path.symlink_to("/dev/zero"), "not a regular file"),
    "a link to itself": (lambda path: path.symlink_to(path.name), "Too many levels"),
}


@pytest.mark.parametrize(("make", "cause"), BROKEN.values(), ids=BROKEN)
def test_an_unreadable_file_is_named_and_force_removes_it(box, make, cause):
    box.live("kimi", "pipeline")
    linked = box.live("kimi", "ultrawork", linked_to_ralph=True)
    path = box.path("kimi", "ralph")
    make(path)
    assert cause in box.omx("status", through=CAPPED).out
    result = box.omx("cancel", "--json", through=CAPPED)
    assert (result.code, result.json["cancelled"], load(linked)["active"]) == (1, ["pipeline"], True)
    assert result.json["errors"][0].startswith(f"{path}: ")
    assert cause in result.json["errors"][0]
    before = tree(box.repo)
    assert box.omx("cancel", "--force", through=CAPPED).code == 0
    assert not os.path.lexists(path)
    assert box.undo().exit_code == 0
    assert tree(box.repo) == before


@pytest.mark.parametrize(
    "make",
    [sparse, lambda path: save(path, '{"active": true, "a": [' + "[[]]," * 3_300_000 + "1]}")],
    ids=["20 GiB", "millions of lists"],
)
def test_a_monster_is_refused_within_the_cap(box, make):
    make(box.path("kimi", "ralph"))
    result = box.omx("cancel", through=("prlimit", f"--as={300 << 20}", "--cpu=10"))
    assert result.code == 1
    assert "ralph-state.json: it " in result.out


def test_an_unreadable_root_level_file_might_be_the_sessions(box):
    path = save(box.path("claude", "ralph", None), "{")
    save(box.path("claude", "ralph", "B"), "{")
    (error,) = box.cancel(host="claude", session="A").errors
    assert error.startswith(str(path))


ODD = [
    None,
    0,
    -1,
    1e308,
    10**40,
    "",
    "\0",
    "../../x",
    [],
    [[]],
    [{}],
    {},
    {"a": {}},
    True,
    "9" * 5000,
    "0001-01-01",
]
FIELDS = """session_id _meta state started_at updated_at phase current_phase iteration project_path
prompt task team_name stages current_stage members workers agent_count linked_team linked_mode
active_skills topic tmux_session input_lock"""


@pytest.mark.parametrize("value", ODD, ids=lambda value: repr(value)[:12])
@pytest.mark.parametrize("host", ["claude", "kimi", "codex"])
def test_oddly_typed_fields_do_not_stop_a_cancel(box, host, value):
    modes = {"autopilot", "ralph", "pipeline", "team", "omc-teams", "self-improve", "skill-active"}
    for mode in modes & box.options().adapters.get(host).mode_named.keys():
        save(box.path(host, mode), {"active": True} | dict.fromkeys(FIELDS.split(), value))
    before = tree(box.repo)
    assert not box.status(host=host).hosts[0].is_idle
    report = box.cancel(host=host)
    assert (report.errors, report.still_active) == ([], [])
    box.undo()
    assert tree(box.repo) == before


def test_text_from_a_file_stays_text(box):
    nasty = "\x1b]0;owned\x07\x1b[2J[bold]{phase}{0.__class__}\u202e\x9b\ud83d"
    box.live("kimi", "autopilot", current_phase=nasty, task=nasty)
    box.live("kimi", "\x1b[31m$(touch pwned)")
    save(
        box.state("kimi") / "team/\x1b[2J; touch pwned/config.json",
        {"leader": {"session_id": "B"}, "task": nasty},
    )
    for command in ("status", "cancel", "cancel --session A", "log", "state read autopilot --session A"):
        result = box.omx(*command.split())
        assert all(
            character.isprintable() for line in (result.out + result.err).split("\n") for character in line
        )
        assert "[bold]{phase}{0.__class__}" in result.out
    for each in box.cancel(session="C").still_active:
        box.run("sh", "-c", each.command)
    assert list(box.folder.rglob("pwned")) == []
    assert box.cancel(session="C").still_active == []


LINKED = [
    ".omk",
    ".omk/state",
    ".omk/state/sessions",
    ".omk/state/sessions/A",
    ".omk/state/sessions/A/ralph-state.json",
    ".omk/state/team",
    ".omk/state/team/fix",
    ".omk/state/team/fix/workers",
    ".omk/state/checkpoints",
    ".omk/.omx-journal",
]


@pytest.mark.parametrize("request_", [{"session": "A"}, {"all": True}], ids=str)
@pytest.mark.parametrize("target", ["outside", "repo/src"])
@pytest.mark.parametrize("name", LINKED)
def test_a_cloned_link_leads_nowhere(box, name, target, request_):
    box.live("kimi", "ralph")
    team = Team(box).record(workers=["w"])
    for file in (
        team.folder / "workers/w/inbox.md",
        team.state / "checkpoints/1.json",
        team.state / "package.json",
    ):
        save(file, {})
    save(box.repo / ".omk/.omx-journal/mine", "")
    (box.folder / target).mkdir()
    (box.repo / name).symlink_to(shutil.move(box.repo / name, box.folder / target / "moved"))
    box.git("add", "-Af")
    process(box, "deaf", env=team.env("w"))
    before = tree(box.folder / target, times=True)
    save(box.home / ".local", "a file, so that the journal falls back to the root")
    with contextlib.suppress(api.OmxError):
        report = box.cancel(host="kimi", **request_)
        is_active = box.path("kimi", "ralph").exists() and load(box.path("kimi", "ralph"))["active"]
        assert report.exit_code == 1 or not is_active
    assert tree(box.folder / target, times=True) == before


def test_git_runs_no_program_that_a_planted_repository_names(box):
    planted = box.git_init(box.repo / ".omk/team/fix/worktrees/w")
    for repository in (planted, box.repo):
        box.git("config", "core.fsmonitor", f"touch {box.folder}/pwned", cwd=repository)
    box.git("-c", "core.fsmonitor=", "worktree", "add", "-q", "--detach", planted.with_name("x"))
    Team(box).record()
    assert [each.unsaved for each in box.cancel(host="kimi").teams[0].worktrees] == [None, []]
    assert not (box.folder / "pwned").exists()


def test_a_journal_that_came_with_a_clone_is_not_undone(box):
    save(box.home / ".local", "")
    path = box.live("claude", "ralph")
    box.cancel(host="claude")
    journal = box.repo / ".omc/.omx-journal"
    copy = shutil.copytree(journal, box.folder / "copy")
    shutil.rmtree(journal)
    shutil.move(copy, journal)
    assert box.undo().undone is None
    assert not path.exists()


@pytest.mark.parametrize(("mode", "what"), [(0o555, "folder"), (0o000, "folder"), (0o000, "file")])
@pytest.mark.parametrize("host", ["claude", "kimi"])
def test_what_may_not_be_touched_is_named(box, host, mode, what):
    path = box.live(host, "ralph")
    before, locked = tree(box.repo), path if what == "file" else path.parent
    usual = locked.stat().st_mode
    locked.chmod(mode)
    result = box.omx("cancel", "--session", "A", through=without_root_powers())
    locked.chmod(usual)
    assert result.code == 1
    assert f"{locked.relative_to(box.repo)}" in result.out
    assert "Permission denied" in result.out
    assert (tree(box.repo), api.log()) == (before, [])


STATE = {"active": True, "session_id": "A", "current_phase": "ausführen 実行", "linked_ultrawork": True}
AS_SAVED = {
    "bom": json.dumps(STATE).encode("utf-8-sig"),
    "crlf and tabs": json.dumps(STATE, indent="\t").replace("\n", "\r\n").encode(),
    "utf-16": json.dumps(STATE, ensure_ascii=False).encode("utf-16"),
    "odd spacing": b"\n\n  "
    + json.dumps(STATE, separators=(" ,  ", "  : "), ensure_ascii=False).encode()
    + b"\n\n",
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_files_as_editors_save_them(box, content):
    autopilot = save(box.path("kimi", "autopilot", None), content)
    config = json.dumps({"leader": {"session_id": "B"}}).encode(json.detect_encoding(content))
    team = save(box.state("kimi") / "team/theirs/config.json", config)
    before = tree(box.repo)
    report = box.cancel(host="kimi", session="A")
    assert report.summary.startswith("Autopilot cancelled at phase: ausführen 実行.")
    assert (json.loads(autopilot.read_text()), team.exists()) == (STATE | {"active": False}, True)
    box.undo()
    assert tree(box.repo) == before


def test_half_an_emoji_survives_a_pause(box):
    path = save(box.path("claude", "autopilot"), '{"active": true, "prompt": "cut \\ud83d"}')
    box.cancel(host="claude")
    assert json.loads(path.read_text()) == {"active": False, "prompt": "cut \ud83d"}


def test_a_number_too_large_for_a_double_stays_json(box):
    path = save(box.path("claude", "autopilot"), '{"active": true, "max_iterations": 1e999}')
    box.cancel(host="claude")
    assert json.loads(path.read_text(), parse_constant=pytest.fail)["max_iterations"] > 1e308


def test_force_moves_a_monster_without_reading_it(box):
    path = box.path("kimi", "ralph")
    sparse(path)
    inode = path.stat().st_ino
    assert box.omx("cancel", "--force", through=(*CAPPED, f"--fsize={1 << 20}")).code == 0
    assert (path.exists(), next(box.journal.rglob(path.name)).stat().st_ino) == (False, inode)
