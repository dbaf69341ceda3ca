"""Sees and halts the sessions of Claude Code."""

from omx.adapter.client import Client
from omx.clients.claude_code.sessions import ClaudeCode
from omx.clients.protocol import Driver
from omx.runtime import Runtime


def driver(runtime: Runtime, client: Client) -> Driver:
    return ClaudeCode(runtime, client)
