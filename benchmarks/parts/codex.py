"""How soon the real Codex is silent after `omx cancel` starts, with a goal and a subagent at work."""

from support.clients import CodexClient
from support.model import Model, Tool

from benchmarks.frame import OMX, Contender, sandbox

CANCEL = "omx cancel, until Codex has confirmed that it is idle"


def measure(results):
    with sandbox() as box, Model(box.folder) as model:
        codex = CodexClient(box, model)
        tui = codex.tui()
        prompts = iter(["/goal make every test pass"])

        def set_to_work():
            model.play(Tool("spawn_agent", {"message": "help out"}, "multi_agent_v1"))
            tui.type(next(prompts, "/goal resume"))
            model.assert_goes_on(rounds=4)

        def is_silent(result):
            model.assert_silent(1)
            return result.code == 0

        try:
            cancel = Contender(set_to_work, lambda: box.run(OMX, "cancel"), is_silent)
            results.seconds(CANCEL, results.in_turns({CANCEL: cancel}, rounds=5)[CANCEL], at_most=1)
        finally:
            codex.close()
