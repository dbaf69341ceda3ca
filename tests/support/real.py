"""Drivers for the real hosts: start a mode as the host does, and ask whether it would carry on."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from support.box import iso, load, save, wait_for

HERE = Path(__file__).parent
HOSTS = (HERE.parent / "hosts/node_modules").resolve()  # a hook that is started through a link does nothing


class Host:
    package = name = cli = None
    agent = "codex"

    def __init__(self, box):
        self.box, self.folder = box, HOSTS / self.package
        self.state = box.state(self.name)
        self.env = {}

    def node(self, *arguments, env=None, **options):
        result = self.box.run("node", *arguments, env=self.env | (env or {}), **options)
        assert result.code == 0, result.err
        return result.out

    def call(self, module, expression, **options):
        """Evaluate JavaScript with one of the host's modules as `m`."""
        script = (
            f"const m = await import({json.dumps(str(self.folder / module))});"
            f"console.log(JSON.stringify(await ({expression}) ?? null)); process.exit(0);"
        )
        return json.loads(self.node("--input-type=module", "-e", script, **options).splitlines()[-1])

    def start_team(self, pane, arguments, env=None):
        """Run the host's own `team` command in a pane or outside tmux. Returns the team's folder."""
        box = self.box
        stubs = self._stub_folder()
        shutil.copy(HERE / "agent.sh", stubs / self.agent)
        for profile in (".profile", ".bashrc"):  # workers start in a login shell
            save(box.home / profile, f"export PATH={stubs}:$PATH\n")
        done, log = box.folder / f"done-{uuid.uuid4()}", box.folder / "team.log"
        variables = self.env | {"PATH": f"{stubs}:{box.env['PATH']}"} | (env or {})
        command = shlex.join(
            [
                "env",
                *map("=".join, variables.items()),
                "node",
                str(self.folder / self.cli),
                "team",
                *arguments,
            ]
        )
        script = save(box.folder / "start-team.sh", f"{command} > {log} 2>&1; echo $? > {done}\n")
        if pane:
            box.tmux.type(pane, f"sh {script}")
        else:
            box.spawn("sh", script)
        code = wait_for(lambda: done.exists() and done.read_text().strip(), 110)
        assert code == "0", log.read_text()
        (config,) = self.state.glob("team/*/config.json")
        return config.parent

    def _stub_folder(self):
        """oh-my-claudecode refuses an agent program that lies in a temporary folder, as the checkout may."""
        places = [HOSTS, Path("/run/lock"), Path(sys.base_prefix)]
        usable = (
            each for each in places if os.access(each, os.W_OK) and not re.match("(/var)?/tmp/", str(each))
        )
        folder = Path(tempfile.mkdtemp(prefix="stubs-", dir=next(usable, HOSTS)))
        self.box.outside.append(folder)
        return folder


class Claude(Host):
    package, name, cli, agent = "oh-my-claude-sisyphus", "claude", "bridge/cli.cjs", "claude"

    def __init__(self, box):
        super().__init__(box)
        self.env = {"CLAUDE_PLUGIN_ROOT": str(self.folder), "OMC_NOTIFY": "0"}

    def transcript(self, session="A"):
        path = self.box.home / f".claude/projects/p/{session}.jsonl"
        return path if path.exists() else save(path, "")

    def hook_command(self, script):
        return self.folder / "scripts/run.cjs", self.folder / "scripts" / script

    def payload(self, session="A", cwd=None, **rest):
        place = {"cwd": str(cwd or self.box.repo), "transcript_path": str(self.transcript(session))}
        return json.dumps({"session_id": session, **place, **rest})

    def hook(self, script, session="A", cwd=None, **rest):
        # A hook that crashed prints nothing, which must not pass for "allowed".
        return json.loads(
            self.node(*self.hook_command(script), cwd=cwd, stdin=self.payload(session, cwd, **rest))
        )

    def blocks(self, session="A", cwd=None):
        """Why the Stop hook carries on, or None. Cancel signals are deleted first, so they cannot help."""
        for signal in self.box.folder.rglob("cancel-signal-state.json"):
            if "journal" not in signal.parts:
                signal.unlink()
        return self.stop(session, cwd)

    def stop(self, session="A", cwd=None):
        answer = self.hook("persistent-mode.mjs", session, cwd, hook_event_name="Stop")
        return answer["reason"] if answer.get("decision") == "block" else None

    def denies_tools(self, session="A"):
        answer = self.hook("pre-tool-enforcer.mjs", session, tool_name="Bash", tool_input={"command": "ls"})
        return answer.get("hookSpecificOutput", {}).get("permissionDecision") == "deny"

    def prompt(self, text, session="A", cwd=None):
        return self.hook("keyword-detector.mjs", session, cwd, prompt=text)

    def root(self, cwd=None):
        """The root that the host's hooks use for a folder."""
        where = json.dumps(str(cwd or self.box.repo))
        return Path(self.call("scripts/lib/state-root.mjs", f"m.resolveOmcStateRoot({where})", cwd=cwd))

    def tools(self, *calls):
        """Call the host's state tools, each given as a name and its arguments, over its MCP server."""
        hello = {
            "protocolVersion": "2024-11-05",
            "capabilities": {},
            "clientInfo": {"name": "test", "version": "1"},
        }
        requests = [
            ("initialize", hello),
            *(("tools/call", {"name": name, "arguments": each}) for name, each in calls),
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        server = self.box.spawn("node", self.folder / "bridge/mcp-server.cjs", env=self.env, **pipes)
        results = []
        for number, (method, params) in enumerate(requests):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=server.stdin, flush=True)
            results.append(
                next(each for each in map(json.loads, server.stdout) if each.get("id") == number)["result"]
            )
        server.kill()
        assert not any(result.get("isError") for result in results), results
        return [result["content"][0]["text"] for result in results[1:]]

    def start(self, mode, session="A", cwd=None):
        """Through the host's hooks where they start the mode, and else as a model writes it."""
        if mode == "workflow":
            flow = {"version": 1, "stages": ["ralplan", "execution", "qa"]}
            save((cwd or self.box.repo) / ".claude/omc.jsonc", {"autopilot": {"workflows": {"flow": flow}}})
            self.prompt("/autopilot --workflow flow write the importer", session, cwd)
        elif mode in ("ralph", "autopilot", "ultragoal", "ralplan"):
            opening = {"ultragoal": "run ultragoal to", "ralplan": "/oh-my-claudecode:ralplan"}.get(
                mode, mode
            )
            self.prompt(f"{opening} fix the broken import tests", session, cwd)
            skill = {"skill": f"oh-my-claudecode:{mode}"}  # until this call, the mode awaits confirmation
            self.hook("pre-tool-enforcer.mjs", session, cwd, tool_name="Skill", tool_input=skill)
        else:
            shapes = {
                "ultrapilot": {"workers": [{"status": "running"}]},
                "pipeline": {"current_stage": 0, "stages": [{"name": "review", "status": "pending"}]},
            }
            shape = shapes.get(mode, {"current_phase": "team-exec", "team_name": "demo"})
            self.box.live(
                "claude", mode, session, state=self.root(cwd) / "state", last_checked_at=iso(), **shape
            )

    def finish_stage(self, stage, session="A"):
        text = {"type": "text", "text": f"Signal: PIPELINE_{stage.upper()}_COMPLETE"}
        line = {
            "type": "assistant",
            "sessionId": session,
            "message": {"role": "assistant", "content": [text]},
        }
        with self.transcript(session).open("a") as transcript:
            print(json.dumps(line), file=transcript)


class Runtime(Host):
    """oh-my-kimi and its parent oh-my-codex, which have the same modules."""

    prefix = None

    def __init__(self, box):
        super().__init__(box)
        off = ("AUTO_UPDATE", "NATIVE_AUTO_FETCH", "NOTIFY_FALLBACK")
        self.env = {f"{self.prefix}_{name}": "0" for name in off} | {
            "OMX_RUNTIME_BINARY": str(HERE / "lease_helper.py")
        }
        save(box.repo / ".gitignore", ".om[kx]/\n.omx-state-locks*\n")
        save(box.repo / "AGENTS.md", "# House rules\n")
        box.git("add", "-A")
        box.git("commit", "-qm", "Ignore state")

    def open_session(self, session="A", native=None):
        """A session as the launcher starts one, owned by a process that stays alive."""
        arguments = (
            f"process.cwd(), {json.dumps(session)}, {{nativeSessionId: {json.dumps(native or session)}}}"
        )
        script = (
            f"const m = await import({json.dumps(str(self.folder / 'dist/hooks/session.js'))});"
            f"await m.writeSessionStart({arguments}); console.log('up'); setTimeout(() => {{}}, 6e5);"
        )
        owner = self.box.spawn(
            "node", "--input-type=module", "-e", script, env=self.env, stdout=subprocess.PIPE
        )
        assert owner.stdout.readline() == "up\n"
        return owner

    def start(self, mode, **fields):
        start = f"m.startMode('{mode}', 'a task', 50, process.cwd())"
        update = f"m.updateModeState('{mode}', {json.dumps(fields)}, process.cwd())"
        self.call("dist/modes/base.js", f"{start}.then(() => {update})")

    def active(self):
        return [each["mode"] for each in self.call("dist/modes/base.js", "m.listActiveModes(process.cwd())")]


class Kimi(Runtime):
    package, name, cli, prefix = "oh-my-kimi", "kimi", "dist/cli/omk.js", "OMK"

    def steers_ralph(self):
        """Whether the host's watcher, which is what keeps a ralph going, finds one."""
        scripts = self.folder / "dist/scripts"
        self.node(
            scripts / "notify-fallback-watcher.js",
            "--once",
            "--cwd",
            self.box.repo,
            "--notify-script",
            scripts / "notify-hook.js",
        )
        return load(self.state / "notify-fallback-state.json")["ralph_continue_steer"]["active"]


class Codex(Runtime):
    package, name, cli, prefix = "oh-my-codex", "codex", "dist/cli/omx.js", "OMX"

    def hook(self, event, session="A", **rest):
        payload = {
            "hook_event_name": event,
            "session_id": session,
            "cwd": str(self.box.repo),
            "thread_id": "thread",
        }
        stdin = json.dumps(payload | {"turn_id": str(uuid.uuid4())} | rest)
        return json.loads(self.node(self.folder / "dist/scripts/codex-native-hook.js", stdin=stdin) or "{}")

    def prompt(self, text, session="A"):
        self.hook("UserPromptSubmit", session, prompt=text)

    def blocks(self, session="A"):
        answer = self.hook("Stop", session)
        return answer["stopReason"] if answer.get("decision") == "block" else None
