"""Defines the step that ends one session's part of a JSON file, for the strategies that need one."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omx.apply import records
from omx.apply.store import Store, Verdict
from omx.journal.operation import Origin
from omx.observe.records import Record
from omx.strategies.protocol import StepResult, StrategyStep


@dataclass(frozen=True)
class EditSharedFile(StrategyStep):
    """Reads a record's file again under the host's lock, and writes what `edit` makes of it."""

    record: Record

    @property
    def paths(self) -> list[Path]:
        return [self.record.path]

    @property
    def ended_record(self) -> Record | None:
        return self.record

    def perform(self, store: Store, origin: Origin) -> StepResult:
        def decide() -> bytes | Verdict:
            data = records.load(store, self.record.path)
            if data is None:
                return Verdict.KEEP
            return self.edit(store, data) or records.dump(self.record.path, data)

        store.change(self.record.path, origin, decide)
        return StepResult()

    @abstractmethod
    def edit(self, store: Store, data: dict[str, Any]) -> Verdict | None:
        """Change the data in place, or return a verdict to keep or remove the file as it is."""
