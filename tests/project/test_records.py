"""Checks records as people and models save them, and records that an adapter describes by other keys."""

import json
import sys
import tracemalloc

import pytest
from support.box import load, save, tree

from omx import api
from omx.adapter.loading import Adapters
from omx.agents.choose import Address
from omx.commands import state


@pytest.fixture
def acme(box):
    """Install a user's adapter with this mode, and return the arguments that select it."""

    def install(mode):
        head = 'format = 1\nname = "acme"\ntitle = "Acme"\n[roots]\nfolder = ".acme"\n'
        save(box.config / "adapters/acme.toml", f'{head}[[modes]]\nname = "long_run"\n{mode}')
        adapters = Adapters(box.config / "adapters")
        adapters.get("acme")
        return {"host": "acme", "options": box.options(adapters=adapters)}

    return install


@pytest.mark.parametrize(
    ("host", "mode"), [("claude", "ecomode"), ("claude", "ralphthon"), ("codex", "plan")]
)
def test_a_mode_of_another_release_of_the_host_ends(box, host, mode):
    box.live(host, mode)
    report = box.cancel(host=host)
    assert (report.exit_code, report.cancelled) == (0, [mode])


def test_an_edit_keeps_each_byte_that_is_not_utf8(box):
    texts = [
        b'"caf\xe9 \\"au\\" lait"',
        b'"caf\xe8 \\"au\\" lait"',
        b'"k\xf6y"',
        '"\ufffd"'.encode(),
        b'"\\udc80"',
    ]
    content = b'{"active": true, "task": %s, "more": [%s], %s: [%s, %s]}' % tuple(texts)
    path = save(box.path("kimi", "ralph"), content)
    assert box.status().hosts[0].sessions[0].modes[0].task == 'caf\ufffd "au" lait'
    assert box.cancel(host="kimi").cancelled == ["ralph"]
    state.write("ralph", {"note": 1}, Address("kimi", session="A"), box.options())
    after = path.read_bytes()
    assert json.loads(after.decode("latin-1"))["active"] is False
    assert [after.index(text) for text in texts] == sorted(after.index(text) for text in texts)


def test_large_records_cost_the_memory_of_one(box):
    def peak_of_a_cancel(sessions):
        for session in sessions:
            box.live("kimi", "ralph", session, log=[{}] * 60_000, linked_ultrawork=True)
            box.live("kimi", "ultrawork", session)
        tracemalloc.start()
        report = box.cancel("ralph", host="kimi", session=sessions[0])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert report.cancelled == ["ralph", "ultrawork"]
        return peak

    one = peak_of_a_cancel(["A"])
    assert peak_of_a_cancel(list("BCDEFG")) < 1.3 * one
    assert len(load(box.path("kimi", "ralph", "B"))["log"]) == 60_000
    whole = state.read("ralph", Address("kimi", session="C"), box.options()).state
    assert whole == load(box.path("kimi", "ralph", "C"))


def test_a_reset_leaves_what_git_tracks_and_the_adapter_does_not_know(box):
    folder = box.state("claude")
    kept = [save(folder / name, {"limit": 5}) for name in ("weekly-budget.json", "budget-state.json")]
    known = [box.live("claude", "ralph", None), save(folder / "hud-state.json", {})]
    box.git("add", "-f", ".omc")
    untracked = save(folder / "scratch.json", {})
    report = box.cancel(host="claude", all=True)
    assert report.exit_code == 0
    assert sorted(folder.iterdir()) == sorted(kept)
    assert {path for action in report.actions for path in action.paths} == set(map(str, [*known, untracked]))
    assert "weekly-budget.json" in report.notes[0]


def test_a_record_can_be_active_by_a_value_and_be_paused_and_resumed(box, acme):
    call = acme(
        'title = "Long run"\nfile = "runs/{session}/run.json"\ntreatment = "pause"\n'
        'active_when = { job.status = ["running", "starting"] }\n'
        'set = { job.status = "held" }\nresume = { job.status = "running" }\ndetails = ["lap {job.lap}"]\n'
    )
    paths = [
        save(box.repo / f".acme/runs/{name}/run.json", {"job": {"status": "starting", "lap": 3}})
        for name in "AB"
    ]
    assert api.status(**call).hosts[0].sessions[0].modes[0].details == ["lap 3"]
    assert api.cancel(session="A", **call).summary.startswith("Long run cancelled.")
    assert [load(path) for path in paths] == [
        {"job": {"status": word, "lap": 3}} for word in ("held", "starting")
    ]
    assert api.resume(**call).exit_code == 0
    assert load(paths[0]) == {"job": {"status": "running", "lap": 3}}


@pytest.mark.parametrize("content", ["", "4242\n"])
def test_a_sentinel_file_is_a_record(box, acme, content):
    call = acme('file = "RUNNING"\nformat = "text"\ntreatment = "remove"\n')
    bystander = save(box.repo / ".acme/other-state.json", {"active": True})
    save(box.repo / ".acme/RUNNING", content)
    assert api.cancel(all=True, **call).cancelled == ["long_run"]
    assert list(bystander.parent.iterdir()) == [bystander]


def test_a_linked_folder_on_the_way_to_a_record_is_named_and_not_followed(box, acme):
    call = acme('file = "runs/{session}.json"\ntreatment = "remove"\n')
    outside = save(box.home / "elsewhere/A.json", {"active": True})
    (box.repo / ".acme").mkdir()
    (box.repo / ".acme/runs").symlink_to(outside.parent)
    report = api.cancel(**call)
    assert (report.exit_code, "symbolic link" in report.errors[0], outside.exists()) == (1, True, True)


def test_the_hosts_own_cancel_is_run_and_a_failure_keeps_the_record(box, acme):
    script = save(box.home / "stop.py", "import sys; sys.exit('no such server')")
    command = json.dumps([sys.executable, str(script), "{session}"])
    call = acme(f'file = "state.json"\ntreatment = "remove"\nown_cancel = {{ command = {command} }}\n')
    record = save(box.repo / ".acme/state.json", {"active": True, "session_id": "A"})
    before = tree(box.repo)
    report = api.cancel(**call)
    assert (report.exit_code, "no such server" in report.errors[0], record.exists()) == (1, True, True)

    save(script, "import os, sys; os.rename('.acme/state.json', os.path.expanduser('~/' + sys.argv[1]))")
    assert (api.cancel(dry_run=True, **call).cancelled, record.exists()) == (["long_run"], True)
    assert api.cancel(**call).cancelled == ["long_run"]
    assert (box.home / "A").exists()
    assert api.undo(options=call["options"]).exit_code == 0
    assert tree(box.repo) == before
