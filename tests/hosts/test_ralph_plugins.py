"""Checks the ralph plugins that npm does not have, against stand-ins for what their hooks decide."""

import pytest
from support.box import load, save, tree

FRONT_MATTER = '---\niteration: 3\nmax_iterations: 0\ncompletion_promise: "DONE"\n---\n\nFix the importer\n'
GEMINI = {"active": True, "current_iteration": 3, "max_iterations": 5, "original_prompt": "Fix the importer"}


def cursor_goes_on(folder):
    return (folder / "scratchpad.md").is_file() and not (folder / "done").exists()


def gemini_goes_on(folder):
    return (folder / "state.json").is_file() and load(folder / "state.json")["active"] is True


@pytest.mark.parametrize("reset", [False, True])
@pytest.mark.parametrize(
    ("file", "content", "goes_on"),
    [
        (".cursor/ralph/scratchpad.md", FRONT_MATTER, cursor_goes_on),
        (".gemini/ralph/state.json", GEMINI, gemini_goes_on),
    ],
    ids=["cursor", "gemini"],
)
def test_the_loop_is_shown_and_ends_and_the_clients_settings_stay(box, file, content, goes_on, reset):
    folder = save(box.repo / file, content).parent
    settings = save(folder.parent / "mcp.json", {"active": True})
    before = tree(box.repo)
    assert goes_on(folder)
    (mode,) = box.status().hosts[0].sessions[0].modes
    assert (mode.iteration, mode.task) == (3, "Fix the importer")

    report = box.cancel(all=reset)
    assert report.actions[0].message == ("Removed Ralph loop state." if reset else "Ralph loop cancelled.")
    assert (report.exit_code, goes_on(folder), settings.exists()) == (0, False, True)
    assert box.undo().exit_code == 0
    assert tree(box.repo) == before


def test_cursors_done_flag_does_not_end_the_next_loop(box):
    folder = save(box.repo / ".cursor/ralph/scratchpad.md", FRONT_MATTER).parent
    save(folder / "done", "")
    assert box.cancel().exit_code == 0
    save(folder / "scratchpad.md", FRONT_MATTER)
    assert cursor_goes_on(folder)


def test_a_session_of_another_client_leaves_the_loop_alone(box):
    folder = save(box.repo / ".cursor/ralph/scratchpad.md", FRONT_MATTER).parent
    box.live("claude", "ralph")
    assert box.cancel(session="A").cancelled == ["ralph"]
    assert box.cancel(env={"CLAUDE_CODE_SESSION_ID": "A"}).cancelled == []
    assert cursor_goes_on(folder)


def test_a_link_that_git_tracks_is_not_followed_to_a_loop(box):
    outside = save(box.home / "other/ralph/scratchpad.md", FRONT_MATTER)
    (box.repo / ".cursor").symlink_to(outside.parents[1])
    box.git("add", ".cursor")
    assert (box.cancel().exit_code, outside.exists()) == (1, True)


@pytest.mark.parametrize("name", ["ralph-loop.{}.local.md", "ralph-loop-{}.local.md"])
def test_a_ralph_loop_with_the_session_in_its_files_name_ends_alone(box, name):
    ours, theirs = (save(box.repo / ".claude" / name.format(session), FRONT_MATTER) for session in "AB")
    history = save(box.repo / ".claude/ralph-loop-history.A.local.md", "")
    report = box.cancel(env={"CLAUDE_CODE_SESSION_ID": "A"})
    assert (report.cancelled, [active.session for active in report.still_active]) == (["ralph-loop"], ["B"])
    assert (ours.exists(), theirs.exists(), history.exists()) == (False, True, True)
