"""Clears away what an omx that was killed has left in a project."""

import contextlib
import itertools
import os

from omx.apply.store import Store
from omx.errors import OmxError
from omx.journal.folder import Journal
from omx.runtime import Runtime


def clear_dead_locks(runtime: Runtime, journal: Journal) -> None:
    """Clear away the locks and temporary files that killed operations left."""
    store = Store(runtime, None)
    for operation in itertools.islice(journal.operations(), 20):
        if operation.header.status != "running" or operation.is_under_way:
            continue
        history = journal.history_of(operation)
        if history is None:
            continue
        for path, origin in history.touched.items():
            if os.path.isdir(path.parent):
                with contextlib.suppress(OmxError, OSError), store.locked(path, origin):
                    pass  # Taking the locks reclaims them, and sweeps the folder.
    store.close()
