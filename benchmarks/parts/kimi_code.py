"""What the hook that can hold Kimi Code adds to a tool call, while nothing is halted."""

import json

from benchmarks.frame import Contender, nothing, sandbox
from omx.system.documents import read_toml

GATE = "Kimi Code's hook before a tool call"


def measure(results):
    with sandbox() as box:
        (box.home / ".kimi-code").mkdir()
        assert box.omx("setup", "--client", "kimi-code").code == 0
        hooks = read_toml(box.home / ".kimi-code/config.toml")["hooks"]
        (command,) = [hook["command"] for hook in hooks if hook["event"] == "PreToolUse"]
        fields = {"hook_event_name": "PreToolUse", "session_id": "session_1", "tool_input": "x" * 50_000}
        payload = json.dumps(fields, separators=(",", ":"))

        def has_passed(result):
            return (result.code, result.out) == (0, "") and any(box.home.rglob("session_1.pid"))

        gate = Contender(nothing, lambda: box.run("sh", "-c", command, stdin=payload), has_passed)
        results.seconds(GATE, results.in_turns({GATE: gate}, rounds=101)[GATE], at_most=0.01)
