"""Workers whose team has no record."""

import pytest
from support.box import save
from support.teams import Team, cancel, in_pane, process

QUICK = {"OMXCLI_TERMINATE_WAIT": "0.2"}


@pytest.mark.parametrize("has_root", [True, False])
@pytest.mark.parametrize("host", ["claude", "kimi"])
def test_omc_1575_an_orphan_is_shown_and_ended(box, host, has_root):
    if has_root:
        box.state(host).mkdir(parents=True)
    orphan = process(box, "stubborn", env=Team(box, host).env("worker-1"))
    assert f"worker-1 of team fix: pid {orphan.pid}" in box.omx("status").out
    assert f"pid {orphan.pid}" in box.omx("orphans", "--dry-run").out
    assert orphan.untouched
    assert box.omx("orphans", env=QUICK).code == 0
    assert (orphan.heard, orphan.alive) == (["SIGTERM"], False)
    assert box.omx("orphans").out == "No orphaned workers found.\n"


def test_only_the_exact_argument_in_this_workspace_counts(box):
    elsewhere = box.git_init(box.folder / "repo-2")
    Team(box, name="recorded").record()
    save(box.home / ".claude/teams/native/config.json", {})
    orphans = [process(box, "deaf", "--team-name", "fix"), process(box, "deaf", "--team-name=fix")]
    others = [
        process(box, "deaf", "--team-name", "fix", cwd=elsewhere),
        process(box, "deaf", "grep --team-name fix"),
        process(box, "deaf", "--team-names", "fix"),
        process(box, "deaf", "--team-name", "recorded"),
        process(box, "deaf", "--team-name", "native"),
        process(box, "deaf", env=Team(box, base=elsewhere).env("w")),
    ]
    longer = process(box, "deaf", "--team-name", "fix-more")
    assert box.omx("orphans", "--team-name", "fix", through=["timeout", "60"]).code == 0
    assert [each.alive for each in (*orphans, longer)] == [False, False, True]
    for host in ("kimi", "claude"):
        assert box.omx("orphans", "--host", host).code == 0
    assert not longer.alive
    assert [each.untouched for each in others] == [True] * len(others)


def test_a_teams_end_takes_orphans_and_recordless_sessions_along(box, tmux):
    orphan = process(box, "deaf", "--team-name", "fix")
    stray = in_pane(box, "deaf", session="omx-team-lost")
    box.live("kimi", "ralph")
    cancel(box, host="kimi")
    assert (orphan.untouched, stray.untouched) == (True, True)
    Team(box).record()
    cancel(box, host="kimi")
    assert (orphan.alive, stray.alive) == (False, False)


def test_what_fits_several_hosts_is_reported_once(box, tmux):
    box.live("kimi", "ralph")
    process(box, "deaf", "--team-name", "gone")
    in_pane(box, "deaf", session="omx-team-lost")
    assert box.omx("status").out.count("omx-team-lost has no team's record") == 1
    report = cancel(box, all=True)
    assert (list(report.hosts), len([each for each in report.actions if each.message])) == (["kimi"], 3)
