"""Defines what a strategy can do, and loads the strategies that an adapter selects.

Observing, planning and applying import this module and no other of the package. It needs their types
only for annotations, so it imports none of them at run time.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from omx.adapter.host import Adapter
    from omx.adapter.modes import Mode
    from omx.apply.store import Store
    from omx.journal.operation import Origin
    from omx.observe.host_snapshot import HostSnapshot
    from omx.observe.record_reader import RecordReader
    from omx.observe.records import Record
    from omx.observe.roots import Root
    from omx.plan.context import Context
    from omx.plan.steps import Edit, NativeOutcome, Step, Task
    from omx.plan.targets import Target
    from omx.runtime import Runtime

Config = TypeVar("Config")

# The keys of a mode that select a strategy, and the module of each. The key's value is its `config`.
_MODULE_FOR_KEY = {
    "integrity": "staged_workflow",
    "stages": "stage_list",
    "claims": "task_queue",
    "workbench": "run_folder",
    "entries": "entry_list",
    "works": "work_map",
    "own_cancel": "own_cancel",
}


class Strategy(Generic[Config]):
    """Adds to the way in which omx reads and ends a mode. Each method does nothing unless overridden.

    The methods are listed in the order in which a cancel calls them.
    """

    # A sentence for the host's page, if the strategy finds something that `active` does not show.
    also_holds: ClassVar[str | None] = None

    def __init__(self, adapter: Adapter, config: Config) -> None:
        self.adapter = adapter
        self.config = config

    def interpret(self, record: Record) -> Record:
        """Correct what the usual fields say about a record, above all whether it is active."""
        return record

    def split(self, reader: RecordReader, record: Record) -> list[Record]:
        """Turn a file that several sessions share into one record for each of them."""
        return [record]

    def find_records(self, reader: RecordReader, mode: Mode, others: Sequence[Record]) -> list[Record]:
        """Return the mode's records that are not named like one. `others` has the rest of the root's."""
        return []

    def inspect(self, runtime: Runtime, snapshot: HostSnapshot, record: Record) -> object:
        """Read whatever else `plan_ending` will need. It gets the result from `finding`."""
        return None

    def inspect_roots(self, snapshot: HostSnapshot) -> object:
        """Read whatever `plan_tasks` will need. Only a host's own strategies are asked."""
        return None

    def plan_ending(self, context: Context, target: Target, record: Record, ending: Ending) -> None:
        """Change or add to the usual way of ending this record."""

    def plan_tasks(self, context: Context) -> list[Task]:
        """Return the tasks that belong to no mode. Only a host's own strategies are asked."""
        return []

    def sample(self, data: dict[str, Any], session: str) -> dict[str, Any]:
        """Reshape a made-up active record into what the host would write, for trying an adapter."""
        return data

    def finding(self, snapshot: HostSnapshot, record: Record | None = None) -> Any:
        """Return what `inspect` found for this record, or without one what `inspect_roots` found."""
        return snapshot.findings[type(self), record.path if record else None]


@dataclass
class Ending:
    """Describes how one record is to end. The planner fills in the usual way, and strategies change it."""

    edit: Edit | None  # None removes the record
    side_files: tuple[Path, ...]
    steps: list[Step] = field(default_factory=list)  # these run before the record is edited or removed
    steps_end_record: bool = False  # if true, `edit` and `side_files` are not used
    # What the report says afterwards.
    message: str | None = None  # in place of the mode's own
    details: list[str] = field(default_factory=list)
    manual: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    natives: list[NativeOutcome] = field(default_factory=list)


class StepResult(NamedTuple):
    details: tuple[str, ...] = ()
    manual: tuple[str, ...] = ()  # what is left for the user to do


@dataclass(frozen=True)
class StrategyStep(ABC):
    """Describes a step that a strategy defines and performs itself."""

    root: Root

    @property
    def paths(self) -> list[Path]:
        """Return the files that the step is planned to change."""
        return []

    @property
    def removed_paths(self) -> list[Path]:
        """Return those of `paths` that will be gone, so that a dry run knows which folders become empty."""
        return []

    @property
    def ended_record(self) -> Record | None:
        """Return the record that is no longer active after the step, so that a dry run can leave it out."""
        return None

    def foresee(self) -> StepResult:
        """Return what a dry run says about the step."""
        return StepResult()

    @abstractmethod
    def perform(self, store: Store, origin: Origin) -> StepResult:
        """Make the change, through the store. Raises OmxError or OSError if it fails."""


def strategies_of(adapter: Adapter, mode: Mode | None) -> list[Strategy[Any]]:
    """Return the strategies that a mode selects. A mode that the adapter does not know has none."""
    if mode is None:
        return []
    strategies = []
    for key, module in _MODULE_FOR_KEY.items():
        if config := getattr(mode, key):
            strategies.append(_load(module, adapter, config))
    for name in mode.strategies:
        strategies.append(_load(name.replace("-", "_"), adapter, None))
    if mode.team == "native":
        strategies.append(_load("native_team", adapter, adapter.teams.native))
    return strategies


def host_strategies(adapter: Adapter) -> list[Strategy[Any]]:
    """Return the strategies that an adapter selects outside its modes."""
    if adapter.signal is None:
        return []
    return [_load("cancel_signal", adapter, adapter.signal)]


def _load(module: str, adapter: Adapter, config: object) -> Strategy[Any]:
    """Make the strategy of a module, whose class is named after it: `TaskQueue` in `task_queue`."""
    class_name = module.title().replace("_", "")
    imported = importlib.import_module(f"omx.strategies.{module}")
    strategy_class: type[Strategy[Any]] = getattr(imported, class_name)
    return strategy_class(adapter, config)
