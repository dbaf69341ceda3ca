"""Runs `setup`, `cancel` and `demo` of the installed omx, with only its own dependencies beside it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from support import isolation
from support.box import Box, load

import omx


def main():
    isolation.enter()
    assert Path(omx.__file__).is_relative_to(sys.prefix), f"{omx.__file__} is not an installed copy"
    with Box() as box:

        def run(*command):
            result = box.run(Path(sys.executable).with_name(command[0]), *command[1:])
            assert result.code == 0, result.out + result.err
            return result.out

        run("omx", "setup", "--client", "claude-code")
        assert "UserPromptSubmit" in load(box.home / ".claude/settings.json")["hooks"]
        assert (box.home / ".claude/skills/omx-cancel/SKILL.md").is_file()
        record = box.live("claude", "ralph")
        assert "Ralph cancelled." in run("omx-cli", "cancel")
        assert not record.exists()
        assert "cancelled" in run("omx", "demo")
    print(f"{omx.__file__} ran setup, cancel and demo")


if __name__ == "__main__":
    main()
