"""Defines what `omx hosts` returns."""

from dataclasses import dataclass, field

from omx.report.results import Document


@dataclass
class HostInfo:
    name: str
    title: str
    source: str  # "bundled", or the user's file
    has_state: bool
    modes: list[str]


@dataclass
class HostList(Document):
    hosts: list[HostInfo]
    problems: list[str]
    format: int = 1


@dataclass
class CheckResult(Document):
    summary: str
    passed: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    exit_code: int = 0
    format: int = 1
    sample: list[str] = field(default_factory=list)  # what was active in it, and ended
    notes: list[str] = field(default_factory=list)
    installed: str | None = None  # where `hosts add` put it
