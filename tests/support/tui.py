"""A client's terminal interface, started from a shell in the sandbox's tmux as a user would start it."""

import shlex
import time
import uuid

from support.box import save, wait_for


class Tui:
    def __init__(self, box, command, *, env=None, cwd=None):
        self.tmux = box.tmux
        name = f"tui-{uuid.uuid4().hex[:8]}"
        self.pane = self.tmux.session(name, cwd=cwd)
        variables = [f"{key}={value}" for key, value in (env or {}).items()]
        line = shlex.join(["exec", "env", *variables, *map(str, command)])
        self.tmux.type(self.pane, f"sh {save(box.folder / f'{name}.sh', line)}")

    def screen(self):
        return self.tmux.screen(self.pane)

    def wait_for(self, text, seconds=90):
        """Wait until the screen shows this text."""
        deadline = time.monotonic() + seconds
        while text not in (screen := self.screen()):
            assert time.monotonic() < deadline, f"{text!r} never appeared on this screen:\n{screen}"
            time.sleep(0.1)

    def press(self, *keys):
        self.tmux("send-keys", "-t", self.pane, *keys)

    def type(self, line):
        """Type a line and send it. Clients take an Enter that follows at once for part of a paste."""
        before = self.screen().count(line[-20:])
        self.press("-l", line)
        wait_for(lambda: time.sleep(0.1) or self.screen().count(line[-20:]) > before)
        time.sleep(0.3)
        self.press("Enter")

    def assert_shell_is_usable(self):
        """Check that the client has gone, and has left its terminal as a shell needs it."""
        wait_for(lambda: self.tmux("display", "-p", "-t", self.pane, "#{pane_current_command}") == "bash")
        self.tmux.type(self.pane, "stty -a; echo usable-$((6 * 7))")
        self.wait_for("usable-42", 30)
        assert {"echo", "icanon", "isig", "opost"} <= set(self.screen().split()), self.screen()
        modes = "#{alternate_on} #{cursor_flag} #{mouse_any_flag}"
        assert self.tmux("display", "-p", "-t", self.pane, modes) == "0 1 0"
