"""Fails if radon rates any function of omx above 20. radon itself exits 0 whatever it finds."""

import sys
from pathlib import Path

from radon.complexity import add_inner_blocks, cc_visit

LIMIT = 20


def main():
    too_dense = []
    for file in sorted(Path("omx").rglob("*.py")):
        for block in add_inner_blocks(cc_visit(file.read_text(encoding="utf-8"))):
            if block.letter != "C" and block.complexity > LIMIT:
                too_dense.append(f"{file}:{block.lineno}: {block.name} has complexity {block.complexity}")
    return "\n".join(too_dense) or 0


if __name__ == "__main__":
    sys.exit(main())
