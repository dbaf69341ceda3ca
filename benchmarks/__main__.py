"""Runs the benchmark: `python -m benchmarks [PART]...`. Exits 1 if a target is missed."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys

from support import isolation

from benchmarks import parts
from benchmarks.frame import Results


def main():
    names = [module.name for module in pkgutil.iter_modules(parts.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"by default all: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, help="at most this many timed runs of each program")
    arguments = parser.parse_args()
    for name in arguments.parts:
        if name not in names:
            parser.error(f"there is no part {name!r}")
    isolation.enter()

    machine = f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    print(f"Python {platform.python_version()}, {machine}")
    results = Results(arguments.rounds)
    for name in arguments.parts or names:
        print(f"\n{name}", flush=True)
        importlib.import_module(f"{parts.__name__}.{name}").measure(results)
    print(f"\n{results.met} targets met, {len(results.missed)} missed")
    for line in results.missed:
        print(f"  {line}")
    return 1 if results.missed else 0


if __name__ == "__main__":
    sys.exit(main())
