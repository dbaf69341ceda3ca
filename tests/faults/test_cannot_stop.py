"""Nothing of omx's own prevents a cancel: its settings, adapters, journal, disk or terminal."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest
from support import isolation
from support.box import OMX, load, save, wait_for, without_root_powers
from support.teams import Team

from omx import api
from omx.system import crash_log

BROKEN_ADAPTER = 'format = 1\nname = "acme"\ntitle = "Acme\n\n[roots]\nfolder = ".acme"\n'


def test_bad_settings_are_named_and_prune_nothing(box):
    box.live("claude", "pipeline")
    box.cancel()
    file = save(box.config / "config.toml", "journal_days = 0\njournal_megabyte = 999\n")
    path = box.live("claude", "ralph")
    result = box.omx("cancel", env={"OMXCLI_GRACE": "soon"})
    assert (result.code, path.exists(), len(api.log())) == (0, False, 2)
    assert f"journal_megabyte in {file} was ignored" in result.out + result.err
    assert "OMXCLI_GRACE was ignored" in result.out + result.err


def test_an_unreadable_config_folder_is_named(box):
    save(box.config / "adapters/acme.toml", BROKEN_ADAPTER)
    box.config.chmod(0)
    path = box.live("claude", "ralph")
    result = box.omx("cancel", through=without_root_powers())
    assert (result.code, path.exists()) == (0, False)
    assert f"{box.config}/adapters: Permission denied" in result.out + result.err


@pytest.mark.parametrize("arguments", [["cancel"], ["cancel", "--all"]])
def test_a_host_whose_adapter_is_broken_gets_no_all_clear(box, arguments):
    file = save(box.config / "adapters/acme.toml", BROKEN_ADAPTER)
    path = box.live("claude", "ralph")
    result = box.omx(*arguments)
    assert (result.code, path.exists(), str(file) in result.out + result.err) == (0, False, True)

    save(box.repo / ".acme/loop-state.json", {"active": True})
    path = box.live("claude", "ralph")
    for _ in ("with another host's mode", "alone"):
        result = box.omx(*arguments)
        assert (result.code, path.exists()) == (1, False)
        assert not any(words in result.out for words in ("No active", "Nothing is active", "start fresh"))
    assert "Nothing is active" not in box.omx("status").out


@pytest.mark.parametrize(("folder", "pattern"), [("~", "runs**"), ("~/\\u0000", "runs")])
def test_an_adapter_with_a_path_that_the_system_would_refuse_is_named(box, folder, pattern):
    rule = f'rule = "registry", folder = "{folder}", files = ["{pattern}"], project = ["p"], run = ["r"]'
    adapter = 'format = 1\nname = "acme"\ntitle = "Acme"\nmodes = [{ name = "loop", treatment = "remove" }]\n'
    file = save(
        box.config / "adapters/acme.toml", adapter + f'[roots]\nfolder = ".acme"\nalso = [{{ {rule} }}]'
    )
    box.live("claude", "ralph")
    report = api.cancel()
    assert (report.cancelled, str(file) in report.notes[0]) == (["ralph"], True)


def _as_folder(path):
    path.unlink()
    path.mkdir()


def _with(**fields):
    return lambda path: save(path, load(path) | fields)


def _cut_short(path):
    save(path, path.read_bytes()[:50])


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("operation.json", _with(sessions=None)),
        ("operation.json", _with(sessions=[["A"]])),
        ("operation.json", _with(workspace=7)),
        ("operation.json", _with(size="big")),
        ("operation.json", _cut_short),
        ("operation.json", _as_folder),
        ("changes.jsonl", _cut_short),
        ("changes.jsonl", _as_folder),
        ("changes.jsonl", lambda path: save(path, path.read_text() + "\n[]")),
        (
            "changes.jsonl",
            lambda path: save(path, path.read_text().replace('"path": "', '"path": 1, "x": "')),
        ),
        ("intent.json", _cut_short),
        ("intent.json", lambda path: save(path, [{"host": "claude", "scope": None}])),
    ],
)
def test_a_damaged_entry_that_a_cancel_would_continue_is_named_and_passed_over(box, file, damage):
    box.live("claude", "ralph")
    unreadable = save(box.path("claude", "pipeline"), "{")
    assert box.cancel(host="claude").exit_code == 1
    damaged = next(box.journal.rglob(file))
    damage(damaged)

    unreadable.unlink()
    path = box.live("claude", "autopilot")
    report = box.cancel(host="claude")
    assert (report.exit_code, load(path)["active"]) == (0, False)
    assert str(damaged) in json.dumps(report.to_dict())
    assert (box.undo().exit_code, load(path)["active"]) == (0, True)
    assert api.purge_log() == 3


@pytest.mark.parametrize("host", ["claude", "kimi"])
def test_no_undo_works_on_a_disk_without_a_free_byte(box, host):
    for mode in ("autopilot", "ralph"):
        box.live(host, mode, phase="qa")
    disk, omx = box.folder / "disk", shlex.join(OMX)
    disk.mkdir()
    script = f"""
        mount -t tmpfs -o size=1m none {disk} && cp -a {box.repo} {disk} && cd {disk}/repo || exit 9
        cat /dev/zero > {disk}/filler 2> /dev/null
        export XDG_STATE_HOME={disk}/state XDG_CACHE_HOME={disk}/cache
        {omx} cancel 2>&1 | grep -q -e --no-undo || exit 8
        {omx} cancel --no-undo --json && cp -a {disk}/repo {box.folder}/after
    """
    result = box.run(*isolation.unshare("--mount"), "sh", "-c", script)
    assert (result.code, result.json["cancelled"]) == (0, ["autopilot", "ralph"]), result.err
    paused = box.path(host, "autopilot", state=box.state(host, box.folder / "after"))
    assert (load(paused)["active"], load(paused)["phase"]) == (False, "qa")
    assert {path.name for path in paused.parent.iterdir()} <= {"autopilot-state.json", "ralph-state.json"}


def test_the_cancel_finishes_when_its_terminal_closes_during_the_wait_for_workers(box, tmux):
    team = Team(box)
    worker = team.add("deaf", beside=tmux.session("work"))
    team.record()
    box.live("kimi", "team", team_name="fix", linked_ralph=True)
    ralph = box.live("kimi", "ralph")
    master, terminal = pty.openpty()
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    omx = box.spawn(*OMX, "cancel", "--host", "kimi", "--grace", "1.5", **streams)
    os.close(terminal)
    wait_for(lambda: worker.heard)
    os.close(master)
    os.killpg(omx.pid, signal.SIGHUP)
    assert (omx.wait(), worker.alive, load(ralph)["active"]) == (0, False, False)


def test_a_reader_that_has_gone_does_not_change_the_exit_code(box):
    path = box.live("claude", "ralph")
    reader, writer = os.pipe()
    os.close(reader)
    omx = box.spawn(*OMX, "cancel", stdout=writer, stderr=subprocess.STDOUT)
    os.close(writer)
    assert (omx.wait(), path.exists()) == (0, False)


def test_a_crash_gives_a_plain_message_and_a_log(box):
    program = "import omx.api, omx.__main__; omx.api.cancel = lambda *_, **__: 1 / 0; omx.__main__.main()"
    result = box.run(sys.executable, "-c", program, "cancel", "--json")
    log = box.journal.with_name(crash_log.FILE)
    assert (result.code, len(result.err.splitlines()), str(log) in result.err) == (1, 1, True)
    assert "ZeroDivisionError" in result.json["errors"][0]
    assert "Traceback" in log.read_text()
