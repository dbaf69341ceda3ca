"""Defines what a check answers with, and the writer through which a repair reaches the journal."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from omx.apply.store import Store
from omx.install.writer import Writer
from omx.journal.history import Origin
from omx.report.install_results import Check, Finding

Repair = Callable[[Store], object]


class Diagnosis(NamedTuple):
    finding: Finding
    repair: Repair | None = None


def healthy(check: Check, subject: str, message: str) -> Diagnosis:
    return Diagnosis(Finding("ok", check, subject, message))


def warning(check: Check, subject: str, message: str, fix: str | None = None) -> Diagnosis:
    return Diagnosis(Finding("warning", check, subject, message, fix))


def problem(
    check: Check, subject: str, message: str, fix: str | None, repair: Repair | None = None
) -> Diagnosis:
    """Describe a problem. `fix` is None only if the message already says what to do."""
    return Diagnosis(Finding("problem", check, subject, message, fix, is_fixable=repair is not None), repair)


def no_hosts_origin(path: Path) -> Origin:
    """Return the origin for a file that belongs to no host, and so has none of a host's locks."""
    return Origin("", str(path.parent))


class JournalledWriter(Writer):
    """Saves each file in the journal before it changes."""

    store: Store

    def write(self, path: Path, content: bytes, mode: int) -> None:
        self.make_parents(path)
        with self.store.entrust([path], no_hosts_origin(path)):
            super().write(path, content, mode)

    def remove(self, path: Path) -> None:
        self.store.remove(path, no_hosts_origin(path))
        self.tidy(path.parent)
