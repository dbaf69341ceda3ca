"""The Python API. The command line and the prompt hook are built on it.

Each name is imported on first use, so that a command loads only its own code.
"""

import importlib
from typing import TYPE_CHECKING

_NAMES_BY_MODULE = {
    "omx.commands.cancel": ["cancel"],
    "omx.commands.doctor": ["doctor"],
    "omx.commands.log": ["log", "purge_log"],
    "omx.commands.options": ["Options"],
    "omx.commands.orphans": ["orphans"],
    "omx.commands.ps": ["ps"],
    "omx.commands.resume": ["resume"],
    "omx.commands.setup": ["setup"],
    "omx.commands.status": ["status"],
    "omx.commands.undo": ["undo"],
    "omx.commands.watch": ["Watch", "watch"],
    "omx.errors": ["OmxError", "UsageError"],
    "omx.report.install_results": ["DoctorReport", "InstallResult"],
    "omx.report.machine_results": ["AgentStatus", "MachineStatus", "WatchEvent"],
    "omx.report.journal_results": ["LogEntry", "ResumeReport", "UndoReport"],
    "omx.report.results": ["Choice", "Report"],
    "omx.report.status_results": ["Status"],
    "omx.settings": ["Settings"],
}

if TYPE_CHECKING:
    from omx.commands.cancel import cancel as cancel
    from omx.commands.doctor import doctor as doctor
    from omx.commands.log import log as log
    from omx.commands.log import purge_log as purge_log
    from omx.commands.options import Options as Options
    from omx.commands.orphans import orphans as orphans
    from omx.commands.ps import ps as ps
    from omx.commands.resume import resume as resume
    from omx.commands.setup import setup as setup
    from omx.commands.status import status as status
    from omx.commands.undo import undo as undo
    from omx.commands.watch import Watch as Watch
    from omx.commands.watch import watch as watch
    from omx.errors import OmxError as OmxError
    from omx.errors import UsageError as UsageError
    from omx.report.install_results import DoctorReport as DoctorReport
    from omx.report.install_results import InstallResult as InstallResult
    from omx.report.journal_results import LogEntry as LogEntry
    from omx.report.journal_results import ResumeReport as ResumeReport
    from omx.report.journal_results import UndoReport as UndoReport
    from omx.report.machine_results import AgentStatus as AgentStatus
    from omx.report.machine_results import MachineStatus as MachineStatus
    from omx.report.machine_results import WatchEvent as WatchEvent
    from omx.report.results import Choice as Choice
    from omx.report.results import Report as Report
    from omx.report.status_results import Status as Status
    from omx.settings import Settings as Settings
else:
    __all__ = sorted(name for names in _NAMES_BY_MODULE.values() for name in names)

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
