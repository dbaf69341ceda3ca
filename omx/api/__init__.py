"""The Python API. The command line and the prompt hook are built on it."""

import importlib
from typing import TYPE_CHECKING

from omx.api.call import Options
from omx.api.cancelling import cancel, orphans
from omx.api.report import Choice, Report
from omx.errors import OmxError, UsageError
from omx.settings import Settings

if TYPE_CHECKING:
    from omx.api.history import LogEntry, UndoReport, log, purge_log, undo
    from omx.api.overview import Status, status
    from omx.api.resuming import ResumeReport, resume
else:

    def __getattr__(name: str) -> object:
        """What a cancel does not need is imported on first use."""
        for module in ("overview", "history", "resuming") if name in __all__ else ():
            if value := getattr(importlib.import_module(f"{__name__}.{module}"), name, None):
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
