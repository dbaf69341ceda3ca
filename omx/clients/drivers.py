"""Loads the driver that a client's adapter selects."""

import importlib

from omx.adapter.client import Client
from omx.clients.protocol import Driver
from omx.errors import OmxError
from omx.runtime import Runtime


def driver_of(runtime: Runtime, client: Client) -> Driver | None:
    if client.driver is None:
        return None
    try:
        make_driver = importlib.import_module(f"omx.clients.{client.driver}").driver
    except (ImportError, AttributeError) as error:
        raise OmxError(
            f"The driver {client.driver!r} of {client.title} cannot be loaded: {error}."
        ) from error
    driver: Driver = make_driver(runtime, client)
    return driver
