"""Replaces the installed omx with one from a git URL. The repository holds what the checkout would commit."""

import subprocess
import sys
import tempfile
from pathlib import Path


def main():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["git", "init", "-q", "--bare", folder], check=True)
        git = [
            "git",
            f"--git-dir={folder}",
            "--work-tree=.",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@invalid",
        ]
        subprocess.run([*git, "add", "-A"], check=True)
        subprocess.run([*git, "commit", "-q", "--no-gpg-sign", "--no-verify", "-m", "checkout"], check=True)
        pip = [sys.executable, "-m", "pip", "install", "-q", "--force-reinstall", "--no-deps"]
        subprocess.run([*pip, f"git+{Path(folder).as_uri()}"], check=True)


if __name__ == "__main__":
    main()
