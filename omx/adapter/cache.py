"""Keeps the bundled adapters in validated form, so that a command need not parse any of them.

The cache lies beside the package's bytecode, and is as trustworthy as that. It is used only while every
adapter, and every module that defines one, has the size and the time that it had. Where the package is
read-only there is no cache, and each run reads the TOML.
"""

import contextlib
import os
import pickle
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from omx.system import files, ownership, tables
from omx.system.tables import Table

_PACKAGE = Path(__file__).parent
_FILE = _PACKAGE / "__pycache__" / f"adapters.{sys.implementation.cache_tag}.pickle"


def cached_tables(paths: Iterable[Path], read: Callable[[Path], Table]) -> dict[Path, Table]:
    """Return the table of each file. Returns none if they are not cached and cannot be."""
    paths = list(paths)
    modules = []
    for name in files.names(_PACKAGE):
        if name.endswith(".py"):
            modules.append(_PACKAGE / name)
    key = [_stamp(path) for path in (*paths, *modules, Path(tables.__file__))]
    # Unpickling a damaged file can raise anything, and the answer is always to make a new one.
    with contextlib.suppress(Exception), open(_FILE, "rb") as file:
        if pickle.load(file) == key:
            return dict(zip(paths, pickle.load(file), strict=True))
    if not os.access(_FILE.parent if _FILE.parent.exists() else _PACKAGE, os.W_OK):
        return {}
    loaded = [read(path) for path in paths]
    with contextlib.suppress(OSError):
        ownership.make_folders(_FILE.parent)
        files.replace(_FILE, pickle.dumps(key) + pickle.dumps(loaded), 0o644)
    return dict(zip(paths, loaded, strict=True))


def _stamp(path: Path) -> tuple[str, int, int]:
    status = os.stat(path)
    return str(path), status.st_size, status.st_mtime_ns
