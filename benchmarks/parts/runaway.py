"""What a runaway ralph in the real Claude Code still does after each cancel: the host's own, and omx's."""

import time

from support.box import load
from support.model import Tool
from support.real import Claude

from benchmarks.frame import OMX
from benchmarks.parts.cancel import TOOLS, cancel_with_state_tools, has_ended
from benchmarks.parts.claude_code import real_client

SECONDS_AFTER = 10


def cancel_with_omx(host, session_id):
    result = host.box.run(OMX, "cancel")
    assert result.code == 0, result.out + result.err


def calls_after(cancel, *, is_set_up):
    """Start a ralph and cancel it. Returns the number of model calls in the seconds that follow."""
    with real_client(is_set_up=is_set_up) as client:
        box, model = client.box, client.model
        host = Claude(box)
        model.play(Tool("Skill", {"skill": "oh-my-claudecode:ralph"}))
        session = client.tui("--plugin-dir", host.folder)
        session.type("ralph fix the broken import tests")
        model.assert_goes_on()
        ralph = box.path("claude", "ralph", session.id)
        assert load(ralph)["active"]

        cancel(host, session.id)

        assert has_ended(ralph)
        calls = len(model.calls)
        time.sleep(SECONDS_AFTER)
        return len(model.calls) - calls


def measure(results):
    name = f"model calls in the {SECONDS_AFTER} s after"
    results.amount(f"{name} {TOOLS}", calls_after(cancel_with_state_tools, is_set_up=False), "")
    results.amount(f"{name} omx cancel", calls_after(cancel_with_omx, is_set_up=True), "", at_most=0)
