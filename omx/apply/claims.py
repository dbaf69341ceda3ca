"""Releasing the tasks that a cancelled run's agents had claimed, in one SQLite transaction."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from omx.adapter.modes import Claims
from omx.apply.store import Store
from omx.journal.operation import Origin
from omx.plan.steps import ReleaseClaims
from omx.runtime import Runtime
from omx.text import count


class Released(NamedTuple):
    details: tuple[str, ...] = ()
    manual: tuple[str, ...] = ()


def release_claims(store: Store, origin: Origin, step: ReleaseClaims) -> Released:
    """A database that cannot be used is reported, and never fails the step: the host does not read it."""
    paths = [step.root.state / name for name in step.claims.database_files]
    database = paths[0]
    if not os.path.lexists(database):
        return Released()
    if any(os.path.lexists(path) and (path.is_symlink() or not path.is_file()) for path in paths):
        return Released(manual=(f"No claims were released in {database}: it is not a regular file.",))
    with store.entrust(paths, origin._replace(team=str(database))):
        outcome = _release(store.runtime, database, step.claims)
    if os.path.lexists(paths[-1]):  # SQLite removes it as the last connection closes
        store.lasting(str(database), f"Another process had {database} open, so it stays as it is.")
    return outcome


def _release(runtime: Runtime, database: Path, claims: Claims) -> Released:
    import sqlite3

    clock, patience = runtime.clock, runtime.settings.lock_wait
    tasks, run = ('"' + name.replace('"', '""') + '"' for name in (claims.tasks_table, claims.run_table))
    try:
        with contextlib.closing(sqlite3.connect(database, timeout=patience, isolation_level=None)) as db:
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("BEGIN IMMEDIATE")
            deadline = clock.elapsed() + max(patience, 1)  # a trigger can loop for ever
            db.set_progress_handler(lambda: clock.elapsed() > deadline, 10_000)
            (queued,) = db.execute(f"SELECT count(*) FROM {tasks} WHERE status = 'pending'").fetchone()
            free = "status = 'pending', claimed_by = NULL, claimed_at = NULL"
            released = db.execute(f"UPDATE {tasks} SET {free} WHERE status = 'claimed'").rowcount
            db.execute(
                f"UPDATE {run} SET active = 0, completed_at = ? WHERE active", [int(clock.now() * 1000)]
            )
            db.execute("COMMIT")
    except sqlite3.Error as error:
        return Released(manual=(f"No claims were released in {database}: {error}.",))
    return Released(
        (f"{count(released, 'claimed task')} released", f"{count(queued, 'queued task')} abandoned")
    )
