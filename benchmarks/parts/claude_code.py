"""The real Claude Code: how soon a cancel silences it, and what the routes cost while nothing is halted."""

import contextlib
import json
import shutil
import statistics
import time
from itertools import pairwise

import psutil
from support.claude_code import ClaudeCode
from support.model import Model

from benchmarks.frame import OMX, Contender, nothing, sandbox

IDLE_SECONDS = 20
TOOL_CALLS = 60
PS, AGENTS = "omx ps --json", "claude agents --json"


@contextlib.contextmanager
def real_client(*, is_set_up):
    with sandbox() as box, Model(box.folder) as model:
        model.pause = 0
        client = ClaudeCode(box, model)
        if is_set_up:
            client.set_up()
        yield client


def rounds_of(results, rounds):
    return range(min(rounds, results.most_rounds or rounds))


def time_a_cancel(session):
    """Return the seconds from the command's start to the last model call, and to the command's end."""
    box, model = session.client.box, session.client.model
    shutil.rmtree(box.home / ".cache/omx-cli", ignore_errors=True)
    session.type(f"keep working, round {len(model.calls)}")
    model.assert_goes_on()
    start = time.monotonic()
    result = box.run(OMX, "cancel")
    end = time.monotonic()
    assert result.code == 0, result.out + result.err
    model.assert_silent(1)
    return max(0, model.calls[-1].at - start), end - start


def lengthen(transcript, megabytes):
    row = {"type": "user", "message": {"content": 'A line of a tool\'s output, with a "name" in it.\n' * 80}}
    block = (json.dumps(row, separators=(",", ":")) + "\n") * 250
    with transcript.open("a") as file:
        for _ in range(megabytes * 1024 * 1024 // len(block)):
            file.write(block)


def measure_silence(results, name, session):
    silent, done = zip(*(time_a_cancel(session) for _ in rounds_of(results, 5)), strict=True)
    results.seconds(f"the last model call, {name}", statistics.median(silent), at_most=1)
    results.seconds(f"the end of the command, {name}", statistics.median(done))


def measure_listing(results, session):
    """Time omx's list of sessions beside the client's own."""
    client = session.client

    def names_the_session(result):
        return result.code == 0 and session.id in result.out

    ours = Contender(nothing, lambda: client.box.run(OMX, "ps", "--json"), names_the_session)
    theirs = Contender(nothing, lambda: client.run("agents", "--json"), names_the_session)
    results.ratio(results.in_turns({PS: ours, AGENTS: theirs}), PS, AGENTS)


def seconds_per_tool_call(client):
    """Return the first decile of the rounds, since other work on the machine outweighs a few milliseconds."""
    model = client.model
    first = len(model.calls)
    model.play(*[model.never_stop] * TOOL_CALLS, then="done")
    assert client.run("-p", "work", "--permission-mode", "default").out == "done\n"
    rounds = [later.at - earlier.at for earlier, later in pairwise(model.calls[first:])]
    return statistics.quantiles(rounds, n=10)[0]


def idle_processor_seconds(sessions):
    processes = [psutil.Process(session.pid) for session in sessions]
    time.sleep(10)  # the client is still loading things
    before = [sum(process.cpu_times()[:2]) for process in processes]
    time.sleep(IDLE_SECONDS)
    return [sum(process.cpu_times()[:2]) - used for process, used in zip(processes, before, strict=True)]


def measure(results):
    with real_client(is_set_up=True) as client:
        session = client.tui()
        measure_silence(results, "by the plugin", session)
        measure_listing(results, session)
        lengthen(session.transcript, 500)
        measure_silence(results, "with an unseen transcript of 500 MB", session)
    with real_client(is_set_up=False) as client:
        measure_silence(results, "by Escape", client.tui())

    with real_client(is_set_up=False) as bare, real_client(is_set_up=True) as with_omx:
        added = [seconds_per_tool_call(with_omx) - seconds_per_tool_call(bare) for _ in rounds_of(results, 5)]
        results.seconds(
            "added to a tool call by the gate and the plugin", statistics.median(added), at_most=0.01
        )

        without, having = idle_processor_seconds([bare.tui(), with_omx.tui()])
        results.seconds(
            "processor time that the plugin adds to an idle minute", (having - without) * 60 / IDLE_SECONDS
        )
