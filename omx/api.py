"""The Python API. The command line and the prompt hook are built on it."""

import importlib
from typing import TYPE_CHECKING

from omx.commands.call import Options
from omx.commands.cancel import cancel, orphans
from omx.errors import OmxError, UsageError
from omx.report.results import Choice, Report
from omx.settings import Settings

if TYPE_CHECKING:
    from omx.commands.resume import ResumeReport, resume
    from omx.commands.status import Status, status
    from omx.commands.undo import LogEntry, UndoReport, log, purge_log, undo
else:

    def __getattr__(name: str) -> object:
        """What a cancel does not need is imported on first use."""
        for module in ("status", "undo", "resume") if name in __all__ else ():
            if value := getattr(importlib.import_module(f"omx.commands.{module}"), name, None):
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "Choice",
    "LogEntry",
    "OmxError",
    "Options",
    "Report",
    "ResumeReport",
    "Settings",
    "Status",
    "UndoReport",
    "UsageError",
    "cancel",
    "log",
    "orphans",
    "purge_log",
    "resume",
    "status",
    "undo",
]
