"""The Python API. The command line and the prompt hook are built on it."""

from omx.api.call import Options
from omx.api.cancelling import cancel, orphans
from omx.api.history import LogEntry, UndoReport, log, purge_log, undo
from omx.api.overview import Status, status
from omx.api.report import Choice, Report
from omx.api.resuming import ResumeReport, resume
from omx.errors import OmxError, UsageError
from omx.settings import Settings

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
