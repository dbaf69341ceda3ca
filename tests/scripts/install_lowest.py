"""Installs the lowest version of each dependency that pyproject.toml allows."""

import subprocess
import sys
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    pins = [dependency.replace(">=", "==") for dependency in project["dependencies"]]
    sys.exit(subprocess.run([sys.executable, "-m", "pip", "install", "-q", *pins], check=False).returncode)
