"""Finds the teammates of a session. Each runs inside the client, or as a client of its own in a pane."""

from pathlib import Path
from typing import NamedTuple

from omx.adapter.client import Client
from omx.clients.claude_code import registry
from omx.clients.claude_code.registry import Entry
from omx.system import documents, files
from omx.system.documents import Data
from omx.system.processes import Process, Table


class Teammate(NamedTuple):
    id: str
    name: str
    team: str
    process: Process | None  # None if it runs inside the client, or cannot be seen from here


def find_teammates(entry: Entry, client: Client, home: Path, table: Table | None) -> list[Teammate]:
    """List the living members of the team that this session leads. Without a table, all count as living."""
    found = []
    for team in files.names(home / "teams"):
        config = documents.peek(home / "teams" / team / "config.json")
        if not _is_led_by(config, entry) or not isinstance(config.get("members"), list):
            continue
        for member in config["members"]:
            match member:
                case {"agentId": str(agent_id), "name": str(name)} if agent_id != config.get("leadAgentId"):
                    if table is None or member.get("backendType") == "in-process":
                        found.append(Teammate(agent_id, name, team, None))
                    elif process := _process_of(agent_id, client, home, table):
                        found.append(Teammate(agent_id, name, team, process))
    return found


def _is_led_by(config: Data, entry: Entry) -> bool:
    """The process counts before the session's id, which changes with /clear while the team stays."""
    match config.get("leadProcess"):
        case {"pid": int(pid), "procStart": str(mark)} if entry.start_mark:
            return (pid, mark) == (entry.pid, entry.start_mark)
    return config.get("leadSessionId") == entry.session_id


def _process_of(agent_id: str, client: Client, home: Path, table: Table) -> Process | None:
    for process in table.by_pid.values():
        if _option(process, "--agent-id") != agent_id or not process.env:
            continue
        if _option(process, "--parent-session-id") and registry.uses_home(process, client, home):
            return process
    return None


def _option(process: Process, name: str) -> str | None:
    if name not in process.argv[:-1]:
        return None
    return process.argv[process.argv.index(name) + 1]
