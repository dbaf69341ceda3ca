"""Install the pinned hosts beside this file, unless they are there already or npm is missing."""

import hashlib
import shutil
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
STAMP = HERE / "node_modules" / ".installed"


def main():
    wanted = hashlib.sha256((HERE / "package.json").read_bytes()).hexdigest()
    if STAMP.exists() and STAMP.read_text() == wanted:
        return
    if not (npm := shutil.which("npm")):
        print("npm is missing, so the tests against the real hosts will be skipped.")
        return
    options = ["--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
    subprocess.run([npm, "install", *options], cwd=HERE, check=True)
    STAMP.write_text(wanted)


if __name__ == "__main__":
    main()
