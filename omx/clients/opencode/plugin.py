"""Knows when oh-my-opencode will prompt a session again by itself.

omx does not use the plugin's own /stop-continuation, which deletes every session's boulder work. An aborted
turn is enough for the todo enforcer. Whatever else the plugin sends is waited for, and aborted too.
"""

from pathlib import Path

from omx.clients.opencode.database import Conversation
from omx.clients.protocol import Loop
from omx.system import documents, files

ANSWERS_WITHIN = 1.5  # boulder and goal prompt a session this soon after it has become idle
COUNTDOWN = 4  # the todo enforcer counts two seconds down before it does
TODO_ENFORCER = Loop("todo", "enforcer", end_with="ask the agent to cancel its open todos")


def is_loaded(session: Conversation) -> bool:
    """Say whether the plugin has left its folder where this session works."""
    return (session.folder / ".omo").is_dir()


def owes_a_prompt(session: Conversation, since: float) -> bool:
    """Say whether the plugin, loaded after `since`, is yet to wake this session for a background task."""
    path = session.folder / ".omo" / "run-continuation" / f"{Path(session.id).name}.json"
    match documents.peek(path):
        case {"sources": {"background-task": {"state": "active"}}}:
            return files.modified(path) >= since
    return False
