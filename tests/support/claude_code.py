"""The real Claude Code, in the sandbox and against the scripted model."""

import platform
import subprocess
import sys
import uuid

from support.box import load, save, wait_for
from support.model import KEY
from support.real import HOSTS
from support.tui import Tui

_MACHINE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
PROGRAM = HOSTS / f"@anthropic-ai/claude-code-{sys.platform}-{_MACHINE}/claude"


class ClaudeCode:
    """Starts sessions of the client. They may run every tool without asking."""

    def __init__(self, box, model):
        self.box, self.model = box, model
        self.folder = box.home / ".claude"
        self.env = {
            "ANTHROPIC_BASE_URL": model.url,
            "ANTHROPIC_API_KEY": KEY,
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_ERROR_REPORTING": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        first_run = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [KEY[-20:]], "rejected": []},
            "projects": {str(box.folder): {"hasTrustDialogAccepted": True}},
        }
        first_run["projects"][str(box.repo)] = {"hasTrustDialogAccepted": True}
        save(self.folder / ".claude.json", first_run)
        self.configure(permissions={"allow": ["Bash", "Skill", "Agent", "Write"]})

    def configure(self, **settings):
        """Set keys of the user's settings file, and keep the others."""
        path = self.folder / "settings.json"
        save(path, (load(path) if path.exists() else {}) | settings)

    def run(self, *arguments, **options):
        return self.box.run(PROGRAM, *arguments, env=self.env, **options)

    def tui(self, *arguments, cwd=None, env=None):
        """Start an interactive session, and wait until it takes a prompt."""
        session = Session(self)
        command = [PROGRAM, "--session-id", session.id, "--permission-mode", "default", *arguments]
        session.tui = Tui(self.box, command, env=self.env | (env or {}), cwd=cwd)
        session.tui.wait_for("for shortcuts", 20)
        wait_for(session.entry)
        return session

    def headless(self, prompt, *arguments, cwd=None, env=None):
        """Start `claude -p`, and wait until the client lists it."""
        session = Session(self)
        command = [
            PROGRAM,
            "--session-id",
            session.id,
            "--permission-mode",
            "default",
            "-p",
            prompt,
            *arguments,
        ]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        session.child = self.box.spawn(*command, env=self.env | (env or {}), cwd=cwd, **pipes)
        wait_for(session.entry, 90)
        return session

    def entries(self):
        """Return the client's own list of its running sessions."""
        found = []
        for path in self.folder.glob("sessions/*.json"):
            try:
                found.append(load(path))
            except (OSError, ValueError):  # the client is rewriting it
                continue
        return found


class Session:
    tui = child = None

    def __init__(self, client, session_id=None):
        self.client, self.id = client, session_id or str(uuid.uuid4())

    def entry(self):
        return next((entry for entry in self.client.entries() if entry["sessionId"] == self.id), {})

    @property
    def pid(self):
        return wait_for(self.entry)["pid"]

    @property
    def transcript(self):
        return wait_for(lambda: next(self.client.folder.glob(f"projects/*/{self.id}.jsonl"), None))

    def type(self, line):
        self.tui.type(line)

    def wait_until_idle(self):
        wait_for(lambda: self.entry().get("status") in ("idle", "shell"), 90)
