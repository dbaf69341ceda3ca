"""Against the real Stop hook, the host's own lock users, and a second omx."""

import itertools
import json
import subprocess
import sys

import pytest
from support import isolation
from support.box import OMX, SkippingClock, iso, load, save, tree, wait_for
from support.real import HERE

from omx import api
from omx.agents.choose import Address
from omx.commands import state
from omx.system import visibility
from omx.system.clock import Clock

WRITTEN_BACK = ["ralph", "team", "omc-teams", "pipeline", "ultrapilot"]
DELAYS = [0, 5, 20, 50, 100, 140, 160, 200, 300, 600]  # ms from omx's removal to the hook's write


def force_the_window(box, claude, path, at, delay):
    """Start the real Stop hook, and return once it has read the file and is about to write it back."""
    gate = box.folder / "gate"
    env = {"PAUSE_AT": at, "PAUSE_FILE": str(path), "PAUSE_GATE": str(gate), "PAUSE_MS": str(delay)}
    script = claude.hook_command("persistent-mode.mjs")[1]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    hook = box.spawn("node", "--require", HERE / "pause_write.cjs", script, env=claude.env | env, **pipes)
    with hook.stdin:
        hook.stdin.write(claude.payload(hook_event_name="Stop"))
    wait_for(gate.exists)
    return hook


def start(box, mode):
    shape = {"current_phase": "team-exec", "workers": [{"status": "running"}], "stages": [{}]}
    return box.live("claude", mode, **shape)


@pytest.mark.parametrize(
    ("mode", "at", "delay"), list(itertools.product(WRITTEN_BACK, ["openSync", "renameSync"], DELAYS))
)
def test_omc_921_2220_a_write_back_is_caught(box, claude, mode, at, delay):
    path = start(box, mode)
    before = path.read_bytes()
    hook = force_the_window(box, claude, path, at, delay)
    report = box.cancel(host="claude", clock=Clock())
    assert json.loads(hook.stdout.read())["decision"] == "block"
    assert (report.exit_code, path.exists()) == (0, False)
    assert len(list(box.journal.rglob(path.name))) == 2, "the race did not happen"
    assert box.undo().exit_code == 0
    assert path.read_bytes() == before


def test_a_swarm_summary_that_comes_back_is_removed(box, claude):
    save(box.state("claude") / "swarm-active.marker", "")
    summary = save(
        box.state("claude") / "swarm-summary.json", {"active": True, "started_at": iso(), "tasks_pending": 1}
    )
    hook = force_the_window(box, claude, summary, "openSync", 50)
    assert box.cancel(host="claude", clock=Clock()).exit_code == 0
    hook.wait()
    assert not summary.exists()


@pytest.fixture
def sandboxed(monkeypatch):
    """omx takes itself to be in a sandbox, where a hook may be at work unseen."""
    monkeypatch.setattr(visibility, "why_hidden_at", lambda moments: visibility.IN_SANDBOX)


def test_a_hook_outside_the_sandbox_is_waited_for(box):
    path = box.live("claude", "ralph")
    program = (
        "from omx import api; from omx.system.clock import Clock; Clock.sleep = lambda _, s: print('slept')"
    )
    program += "; api.cancel(host='claude')"
    assert box.run(*isolation.unshare(), sys.executable, "-c", program).out == "slept\n"
    assert not path.exists()


def test_a_writer_that_cannot_be_seen_gets_a_fixed_wait(box, sandboxed):
    path = box.live("claude", "ralph")
    pending = [path.read_bytes()]
    clock = SkippingClock(lambda: pending and save(path, pending.pop()))
    assert box.cancel(host="claude", clock=clock).exit_code == 0
    assert (pending, path.exists()) == ([], False)


@pytest.mark.parametrize("host", ["claude", "kimi"])
def test_there_is_no_wait_where_omx_sees_that_no_hook_runs(box, host):
    box.live(host, "ralph")
    clock = SkippingClock()
    assert box.cancel(host=host, clock=clock).cancelled == ["ralph"]
    assert clock.slept == 0


def test_a_file_that_always_comes_back_is_no_success(box, sandboxed):
    path = box.live("claude", "ralph")
    content = path.read_bytes()
    report = box.cancel(host="claude", clock=SkippingClock(lambda: save(path, content)))
    assert (report.exit_code, report.cancelled) == (1, [])
    assert "came back" in report.errors[0]
    assert not box.path("claude", "cancel-signal").exists()


def test_a_new_run_is_not_ours_to_end(box, sandboxed):
    path = box.live("claude", "ralph", started_at=iso(minutes=5))
    report = box.cancel(host="claude", clock=SkippingClock(lambda: box.live("claude", "ralph", prompt="new")))
    assert load(path)["prompt"] == "new"
    assert [each.what for each in report.still_active] == ["ralph"]
    assert not box.path("claude", "cancel-signal").exists()


def test_an_autopilot_that_is_replaced_under_the_lock_fails_the_cancel(box):
    path = box.live("claude", "autopilot", started_at=iso(minutes=5))
    ralph = box.live("claude", "ralph")
    lock = save(path.with_name(f"{path.name}.mutation.lock"), "")

    def host_restarts_it():
        box.live("claude", "autopilot")
        lock.unlink()

    report = box.cancel(host="claude", clock=SkippingClock(host_restarts_it))
    assert "another run" in report.errors[0]
    assert (load(path)["active"], ralph.exists()) == (True, True)


def hold(box, claude, module, opening):
    """Start one of the host's lock users, which lets go when it is killed."""
    script = f"const m = await import('{claude.folder / module}'); {opening}() => {{ console.log('held'); for (;;) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0); }});"  # noqa: E501
    holder = box.spawn("node", "--input-type=module", "-e", script, env=claude.env, stdout=subprocess.PIPE)
    assert holder.stdout.readline() == "held\n"
    return holder


@pytest.mark.parametrize(
    ("mode", "module", "opening"),
    [
        ("autopilot", "scripts/lib/atomic-write.mjs", "m.withStateFileLockSync('{}', "),
        (
            "team",
            "dist/team/process-identity-lock.js",
            "m.withProcessIdentityFileLockSync('{}.team-state.lock', ",
        ),
    ],
)
def test_the_hosts_lock_is_honoured_until_its_owner_dies(box, claude, mode, module, opening):
    path = box.live("claude", mode)
    ralph = box.live("claude", "ralph", linked_team=True)
    holder = hold(box, claude, module, opening.format(path))
    clock = SkippingClock()
    report = box.cancel(host="claude", clock=clock)
    assert f"is held by process {holder.pid}" in report.errors[0]
    assert (load(path)["active"], ralph.exists(), api.log()) == (True, True, [])
    holder.kill()
    holder.wait()
    assert box.cancel(host="claude").cancelled == [mode, "ralph"]
    assert list(path.parent.glob("*.lock")) == []


def test_a_lock_whose_pid_was_reused_is_reclaimed(box):
    path = box.live("claude", "ralph")
    save(
        path.with_name(f"{path.name}.mutation.lock"),
        {"pid": box.spawn("sleep", "600").pid, "processStart": "1"},
    )
    assert box.cancel(host="claude").cancelled == ["ralph"]


def test_no_update_is_lost_between_omx_and_the_host(box, claude):
    path = box.live("claude", "autopilot", host_count=0)
    script = f"""
        import fs from 'node:fs';
        const m = await import('{claude.folder}/scripts/lib/atomic-write.mjs');
        let count = 0;
        console.log('up');
        while (!fs.existsSync('{box.folder}/enough')) {{
          const done = m.withStateFileLockSync('{path}', () => {{
            const state = JSON.parse(fs.readFileSync('{path}'));
            m.atomicWriteFileSync('{path}', JSON.stringify({{...state, host_count: state.host_count + 1}}));
          }});
          count += done.acquired ? 1 : 0;
          await new Promise((resolve) => setTimeout(resolve, 2));
        }}
        console.log(count);
    """
    host = box.spawn("node", "--input-type=module", "-e", script, env=claude.env, stdout=subprocess.PIPE)
    assert host.stdout.readline() == "up\n"
    for number in range(60):
        state.write("autopilot", {f"key{number}": number}, Address("claude"), box.options(clock=Clock()))
    save(box.folder / "enough", "")
    assert 0 < int(host.stdout.read()) == load(path)["host_count"]
    assert [load(path)[f"key{number}"] for number in range(60)] == list(range(60))


@pytest.mark.parametrize("flags", [[], ["--all"]], ids=str)
@pytest.mark.parametrize("host", ["claude", "kimi"])
def test_cancels_at_once_act_as_one(box, host, flags):
    for mode in ("autopilot", "ralph", "ultraqa", "pipeline"):
        box.live(host, mode)
    before = tree(box.repo)
    rivals = [box.spawn(*OMX, "cancel", "--host", host, *flags, stdout=subprocess.DEVNULL) for _ in range(4)]
    assert [each.wait() for each in rivals] == [0] * 4
    assert box.cancel(host=host).cancelled == []
    assert len(api.log()) == 1
    assert box.undo().exit_code == 0
    assert tree(box.repo) == before
