"""Times omx beside an empty typer command and the hosts' own tools. docs/speed.md has the method."""

import sys
from pathlib import Path

# The benchmark uses the tests' sandbox and their drivers for the real hosts.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
