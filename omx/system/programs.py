"""Works out which program a process runs, also when an interpreter runs it as a script."""

import os
import re
from collections.abc import Sequence
from pathlib import PurePath

from omx.system.processes import SHELLS, Process

_INTERPRETER = re.compile(r"node|nodejs|bun|deno|tsx|ruby|perl|[Pp]ython[\d.]*")
_SUFFIXES = (".exe", ".cmd", ".js", ".mjs", ".cjs", ".ts", ".py", ".sh")
_OPTIONS_WITH_A_VALUE = {"-W", "-X", "-r", "--require", "--import", "--loader", "--preload"}
_INLINE_CODE = {"-c", "-e", "--eval", "-p", "--print"}


def arguments_of(process: Process, programs: Sequence[str]) -> tuple[str, ...] | None:
    """Return the arguments of a process that runs one of these programs, and None for any other.

    A program is a file name, or a glob for the end of a path. It is compared with the process's script,
    its argv[0] and its name, but never with an argument: `less claude` runs less.
    """
    if not programs or not process.argv:
        return None
    script = script_index(process)
    if script is not None and _is_among(process.argv[script], programs):
        return process.argv[script + 1 :]
    if _is_among(process.argv[0], programs) or _is_among(process.name, programs):
        return process.argv[1:]
    return None


def script_index(process: Process) -> int | None:
    """Return where in its argv an interpreter or a shell has the script that it runs."""
    program = process.program.removesuffix(".exe")
    is_shell = program in SHELLS
    if not (is_shell or _INTERPRETER.fullmatch(program)):
        return None
    is_value = False
    for index, word in enumerate(process.argv[1:], 1):
        if is_value:
            is_value = False
        elif is_shell and re.fullmatch(r"-[A-Za-z]*[cs][A-Za-z]*", word):
            return None
        elif is_shell and word.startswith(("-", "+")):
            is_value = re.fullmatch(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file", word) is not None
        elif word in _INLINE_CODE:
            return None
        elif word.startswith("-"):
            is_value = word in _OPTIONS_WITH_A_VALUE
        elif word != "run" or program not in ("bun", "deno"):
            return index
    return None


def option_value(arguments: Sequence[str], option: str) -> str | None:
    """Return the value of `option VALUE` or `option=VALUE`."""
    for index, word in enumerate(arguments):
        if word == option and index + 1 < len(arguments):
            return arguments[index + 1]
        if word.startswith(f"{option}="):
            return word.removeprefix(f"{option}=")
    return None


def _is_among(path: str, programs: Sequence[str]) -> bool:
    name = os.path.basename(path)
    stem, suffix = os.path.splitext(name)
    if name in programs or (suffix in _SUFFIXES and stem in programs):
        return True
    return any("/" in program and PurePath(path).match(program) for program in programs)
