"""The prompt hook, on an ordinary prompt and on the stop word."""

import json
import sys

from benchmarks.frame import Contender, install_prompt_hook, nothing, sandbox
from benchmarks.parts.cancel import EMPTY, empty_command

PYTHON, IDLE, STOP = "python -c pass", "the hook on an ordinary prompt", "the hook on the stop word"


def send_prompt(box, command, prompt, session="A"):
    payload = {"session_id": session, "cwd": str(box.repo), "hook_event_name": "UserPromptSubmit"}
    return box.run("sh", "-c", command, stdin=json.dumps(payload | {"prompt": prompt}))


def measure(results):
    with sandbox() as box:
        command = install_prompt_hook(box)

        def is_silent(result):
            return (result.code, result.out) == (0, "")

        idle = {
            PYTHON: Contender(nothing, lambda: box.run(sys.executable, "-c", "pass"), is_silent),
            IDLE: Contender(nothing, lambda: send_prompt(box, command, "fix the tests"), is_silent),
        }
        results.ratio(results.in_turns(idle, rounds=101), IDLE, PYTHON, at_most=1.5)

        stop = Contender(
            lambda: box.live("claude", "ralph"),
            lambda: send_prompt(box, command, "stopomc"),
            lambda result: "Ralph cancelled" in result.out and not box.path("claude", "ralph").exists(),
        )
        results.ratio(results.in_turns({EMPTY: empty_command(box), STOP: stop}), STOP, EMPTY)
