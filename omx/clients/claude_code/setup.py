"""Generates what the halt routes need inside the client: the plugin, its marketplace, and the gate."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path

import jinja2

from omx import __version__
from omx.adapter.client import Client
from omx.bundled import bundled
from omx.clients import marker
from omx.clients.claude_code.places import MARKETPLACE, PLUGIN, SETUP_FORMAT, Places
from omx.clients.protocol import HookEntry, Registration, RouteSetup
from omx.system.documents import dump_json

_REASON = "Stopped by omx. Type a message to go on."
_DESCRIPTION = "Lets `omx cancel` stop this session's turn, goal, schedules and agents"
_HOOK_SECONDS = 5
# The plugin's orders pass through the gate too. The two Kill tools are former names of TaskStop.
_EVERY_TOOL_BUT_THE_PLUGINS = "^(?!(TaskStop|KillShell|KillBash|CronList|CronDelete|ScheduleWakeup)$)"


def route_setup(places: Places, client: Client) -> RouteSetup:
    plugin_id = f"{PLUGIN}@{MARKETPLACE}"
    source = {"source": "directory", "path": str(places.marketplace)}
    known = {
        "source": source,
        "installLocation": str(places.marketplace),
        "lastUpdated": "1970-01-01T00:00:00Z",
    }
    installed = [{"scope": "user", "installPath": str(places.plugin), "version": __version__}]
    lists = places.home / "plugins"
    return RouteSetup(
        hooks=_hooks(places),
        files=_files(places, client),
        settings={
            ("extraKnownMarketplaces", MARKETPLACE): {"source": source},
            ("enabledPlugins", plugin_id): True,
        },
        registrations=(
            Registration(lists / "known_marketplaces.json", (MARKETPLACE,), known, {}),
            Registration(
                lists / "installed_plugins.json",
                ("plugins", plugin_id),
                installed,
                {"version": 2, "plugins": {}},
            ),
        ),
        scratch_folders=(places.own_markers,),
    )


def _hooks(places: Places) -> tuple[HookEntry, ...]:
    """List the gate's hooks. Each always exits 0, since any other code may block the user."""
    gate = f"sh {shlex.quote(places.gate.as_posix())}"
    is_halted = f'[ -s {shlex.quote(places.own_markers.as_posix())}/"$CLAUDE_CODE_SESSION_ID" ]'
    at_step = f"{is_halted} && {gate} step; exit 0"
    return (
        # A halt alone would let this one tool run, and a denial alone would bring the next model call.
        HookEntry(
            "PreToolUse", _EVERY_TOOL_BUT_THE_PLUGINS, f"{is_halted} && {gate} tool; exit 0", _HOOK_SECONDS
        ),
        HookEntry("PostToolBatch", None, at_step, _HOOK_SECONDS),
        HookEntry("Stop", None, at_step, _HOOK_SECONDS),
        HookEntry("SubagentStop", None, at_step, _HOOK_SECONDS),
        HookEntry("UserPromptSubmit", None, f"{gate} prompt; exit 0", _HOOK_SECONDS),
    )


def _files(places: Places, client: Client) -> dict[Path, bytes]:
    stop = {"continue": False, "stopReason": _REASON}
    denial = {
        "hookEventName": "PreToolUse",
        "permissionDecision": "deny",
        "permissionDecisionReason": _REASON,
    }
    values = {
        "title": client.title,
        "format": marker.FORMAT,
        "markers": places.own_markers.as_posix(),
        "registry": (places.home / "sessions").as_posix(),
        "reason": _REASON,
        "stop": json.dumps(stop),
        "deny": json.dumps(stop | {"hookSpecificOutput": denial}),
    }
    author = {"name": PLUGIN}
    manifest = {"name": PLUGIN, "version": __version__, "description": _DESCRIPTION, "author": author}
    offer = {"name": PLUGIN, "source": f"./{PLUGIN}"}
    marketplace = {"name": MARKETPLACE, "owner": author, "description": _DESCRIPTION, "plugins": [offer]}
    return {
        places.setup_record: _json({"format": SETUP_FORMAT, "markers": str(places.own_markers)}),
        places.gate: _render("gate.sh.jinja", values),
        places.marketplace / ".claude-plugin/marketplace.json": _json(marketplace),
        places.plugin / ".claude-plugin/plugin.json": _json(manifest),
        places.plugin / "README.md": _render("README.md.jinja", values),
        places.plugin / "hooks/hooks.json": _json({"modules": ["./register.js"]}),
        places.plugin / "hooks/register.js": _render("register.js.jinja", values),
    }


def _json(data: Mapping[str, object]) -> bytes:
    return dump_json(data) + b"\n"


def _render(name: str, values: Mapping[str, object]) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(bundled("templates") / "clients/claude-code"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
    )
    environment.filters["quote"] = shlex.quote
    return environment.get_template(name).render(values).encode(errors="surrogateescape")
