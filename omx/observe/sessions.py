"""Asks each client for its sessions, and picks out those that concern a project."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from omx.adapter.client import Client
from omx.clients import homes
from omx.clients.drivers import driver_of
from omx.clients.protocol import Driver, Listing, Session, Wanted
from omx.runtime import Runtime
from omx.system import crash_log
from omx.system.process_table import Table

Drivers = dict[str, Driver]  # by client; one that is kept need not read a transcript twice


class ClientSession(NamedTuple):
    """Pairs a session with its client, and with the driver that can halt it."""

    session: Session
    client: Client
    driver: Driver
    is_callers: bool

    @property
    def id(self) -> str:
        return self.session.id

    @property
    def is_alive(self) -> bool:
        return self.session.state != "gone"

    @property
    def may_be_busy(self) -> bool:
        return self.session.state in ("busy", "unknown")

    @property
    def goes_on(self) -> bool:
        """Say whether the agent may work again without a word from its user."""
        return self.may_be_busy or bool(self.session.loops)


class SessionListing(NamedTuple):
    sessions: Sequence[ClientSession] = ()
    warnings: Sequence[str] = ()
    errors: Sequence[tuple[Client, str]] = ()  # for each client that may run sessions which were not listed
    fully_listed: Sequence[str] = ()  # the clients of which a session that is not listed has exited

    def with_id(self, session: str) -> ClientSession | None:
        for found in self.sessions:
            if found.id == session:
                return found
        return None


def list_sessions(
    runtime: Runtime, wanted: Wanted, table: Table, drivers: Drivers | None = None
) -> SessionListing:
    """List the wanted sessions of every client. One whose driver fails does not hide the others'."""
    sessions: list[ClientSession] = []
    warnings: list[str] = []
    errors, fully_listed = [], []
    for client in runtime.adapters.clients:
        # A client may have been started with its folder moved, by a variable that the caller has not set.
        if not (os.path.isdir(homes.home_of(runtime, client)) or homes.all_processes(runtime, client, table)):
            continue
        try:
            listing, found = _ask(runtime, client, wanted, table, {} if drivers is None else drivers)
        except Exception as error:
            log = crash_log.record(runtime.state_folder, f"listing {client.name}", error)
            cause = f"omx could not list the sessions of {client.title} ({crash_log.describe(error)})."
            listing, found = Listing(errors=[crash_log.with_pointer(cause, log)]), []
        if listing is None:
            continue
        sessions += found
        warnings += listing.warnings
        for message in listing.errors:
            errors.append((client, message))
        if not (listing.errors or listing.warnings):
            fully_listed.append(client.name)
    sessions.sort(key=lambda found: found.session.active_at, reverse=True)
    return SessionListing(sessions, warnings, errors, fully_listed)


def _ask(
    runtime: Runtime, client: Client, wanted: Wanted, table: Table, drivers: Drivers
) -> tuple[Listing | None, list[ClientSession]]:
    driver = drivers.get(client.name) or driver_of(runtime, client)
    if driver is None:
        return None, []
    drivers[client.name] = driver
    listing = driver.list_sessions(wanted, table)
    found = []
    for session in listing.sessions:
        found.append(ClientSession(session, client, driver, driver.is_callers(session)))
    return listing, found
