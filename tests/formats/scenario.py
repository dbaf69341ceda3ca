"""The project in which the frozen JSON reports were made, and the commands that made them."""

from support.box import save

CANCEL = "cancel --host kimi --session A"
# Each report is the output of the last of its commands.
REPORTS = {
    "cancel": [CANCEL],
    "cancel-dry-run": [f"{CANCEL} --dry-run"],
    "cancel-choice": ["cancel --host kimi"],
    "cancel-usage-error": ["cancel no-such-mode"],
    "status": ["status"],
    "orphans": ["orphans --host kimi"],
    "undo": [CANCEL, "undo"],
    "log": [CANCEL, "log"],
    "resume": [CANCEL, "resume"],
    "hosts": ["hosts"],
    "hosts-check": ["hosts check tiny.toml"],
    "state-list-active": ["state list-active --host kimi"],
    "state-get-status": ["state get-status --host kimi --session A"],
    "state-read": ["state read ralph --host kimi --session A"],
    "state-write": ["state write ralph --host kimi --session A --set iteration=8"],
    "state-clear": ["state clear ralph --host kimi --session A"],
}
TINY_ADAPTER = """
format = 1
name = "tiny"
title = "Tiny"
roots = { folder = ".tiny" }
modes = [{ name = "loop", treatment = "remove" }]
"""


def prepare(box):
    box.live("kimi", "autopilot", phase="qa", task="fix the parser")
    box.live("kimi", "ralph", iteration=7)
    box.live("kimi", "ultrawork", "B")
    save(box.state("kimi") / "team/fix/config.json", {"leader": {"session_id": "A"}, "workers": []})
    save(box.repo / "tiny.toml", TINY_ADAPTER)
