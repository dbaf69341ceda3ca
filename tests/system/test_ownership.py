"""Root with a user's HOME, as under `sudo -E`, leaves everything with its owner and mode."""

import os

import pytest
from support.box import save

from omx.system import crash_log

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
USER, COLLEAGUE = (1234, 1234), (4321, 99)


def owners_and_modes(*folders):
    found = {}
    for folder in folders:
        for path in folder.rglob("*"):
            status = path.lstat()
            found[path] = ((status.st_uid, status.st_gid), status.st_mode)
    return found


def hand_over(box):
    box.run("chown", "-hR", "{}:{}".format(*USER), box.home, box.repo)


def test_a_cancel_and_its_undo(box):
    box.live("claude", "autopilot").chmod(0o664)
    ralph = box.live("claude", "ralph", "B")
    ralph.parent.chmod(0o775)
    save(box.state("claude") / "checkpoints/a/b.json", {})
    (box.state("claude") / "boulder.json").symlink_to("nowhere")
    box.live("codex", "ralph")
    (box.repo / ".omx-state-locks").mkdir()
    hand_over(box)
    os.chown(ralph, *COLLEAGUE)
    before = owners_and_modes(box.repo)

    for request in ({"session": "A"}, {"all": True}):
        assert box.cancel(**request).exit_code == 0
        assert box.undo().exit_code == 0
    crash_log.record(box.journal.parent, "hook", ValueError())

    after = owners_and_modes(box.repo, box.home)
    assert {path: after[path] for path in before} == before
    assert [path for path, (owner, _) in after.items() if owner != USER] == [ralph]


def test_installing_and_removing(box):
    settings = save(box.home / ".claude/settings.json", "{}\n")
    settings.chmod(0o640)
    hand_over(box)
    for what in ("hook", "skill"):
        for host in ("claude", "kimi"):
            assert box.omx(what, "install", "--host", host).code == 0
    after = owners_and_modes(box.home)
    assert [path for path, (owner, _) in after.items() if owner != USER] == []
    assert after[settings][1] & 0o777 == 0o640
