import hashlib
import subprocess

import pytest
from support import isolation
from support.box import load, save

from omx.errors import OmxError


def hold_flock(box, path):
    holder = box.spawn("flock", path, "sh", "-c", "echo held; exec sleep 600", stdout=subprocess.PIPE)
    assert holder.stdout.readline() == "held\n"
    return holder


def test_a_hosts_flock_names_its_holder(box):
    path = box.live("codex", "ralph")
    name = hashlib.sha256(bytes(box.state("codex") / path.name)).hexdigest()
    holder = hold_flock(box, save(box.repo / f".omx-state-locks/{name}.mutex", ""))
    assert box.cancel(host="codex").errors[0].endswith(f"is held by process {holder.pid}")


def test_the_root_lock_names_its_holder(box):
    box.live("kimi", "ralph")
    holder = hold_flock(box, box.state("kimi"))
    with pytest.raises(OmxError, match=f"is held by process {holder.pid}$"):
        box.cancel(host="kimi")


def test_a_lock_whose_owner_is_outside_the_sandbox_is_not_reclaimed(box):
    path, owner = box.live("claude", "autopilot"), box.spawn("sleep", "600")
    lock = save(path.with_name(f"{path.name}.mutation.lock"), {"pid": owner.pid + 1000})
    result = box.omx("cancel", "--json", through=isolation.unshare(), env={"OMXCLI_LOCK_WAIT": "0"})
    assert (result.code, lock.exists(), load(path)["active"]) == (1, True, True)
    assert f"process {owner.pid + 1000}, which omx cannot see from here" in result.json["errors"][0]
