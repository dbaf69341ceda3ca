"""Reads from the clients' transcripts what has run since some moment, and prices it in US dollars."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from datetime import datetime

from omx.clients import spending
from omx.clients.driver import Driver, driver_of
from omx.clients.protocol import PastRun
from omx.clients.spending import Spent, Tokens, alike_calls
from omx.clients.transcripts import Span
from omx.recognise import home_of
from omx.runtime import Runtime
from omx.sessions.observe import Drivers
from omx.settings import Price, Settings
from omx.system import crash_log
from omx.text import some_of

LIST_PRICES = "Costs are in US dollars at list prices. A subscription is billed otherwise."


class Prices:
    def __init__(self, settings: Settings) -> None:
        self._own: Mapping[str, Price] = settings.prices or {}

    def cost(self, spent: Spent) -> float | None:
        """Return None if a call's model has no price."""
        return None if self.unpriced(spent) else self.known_cost(spent)

    def total(self, spent: Spent) -> float | None:
        """Add up the calls that have a price. Return None if there are only others."""
        return self.known_cost(spent) or self.cost(spent)

    def known_cost(self, spent: Spent) -> float:
        """Add up the calls that have a price. The whole cost is at least this."""
        return round(sum(self._cost_of(*calls) or 0 for calls in alike_calls(spent)), 9)

    def unpriced(self, spent: Spent) -> list[str]:
        models = {calls[0] for calls in alike_calls(spent) if self._cost_of(*calls) is None}
        return sorted(model or "a model that the client does not name" for model in models)

    def _cost_of(self, model: str, calls: int, tokens: Tokens) -> float | None:
        price = self._own.get(model) or (None if model else self._own.get("unnamed"))
        if price is None:
            return _list_price(model, calls, tokens) if model else None
        read, write = (
            price.input if each is None else each for each in (price.cache_read, price.cache_write)
        )
        rates = (price.input, read, write, write, price.output)
        return sum(rate * amount for rate, amount in zip(rates, tokens, strict=True)) / 1e6


@functools.lru_cache(maxsize=1024)
def _list_price(model: str, calls: int, tokens: Tokens) -> float | None:
    from genai_prices import Usage, calc_price  # That takes longer than a whole cancel.

    mean = Tokens(*(round(amount / calls) for amount in tokens))
    usage = Usage(
        input_tokens=sum(mean) - mean.output,
        cache_read_tokens=mean.cache_read,
        cache_write_tokens=mean.cache_write + mean.cache_write_1h,
        cache_write_1h_tokens=mean.cache_write_1h,
        output_tokens=mean.output,
    )
    for name in (model, model.rpartition("/")[2]):  # some clients put a provider before it
        with contextlib.suppress(LookupError):
            return float(calc_price(usage, name).total_price) * calls
    return None


def past_runs(
    runtime: Runtime, drivers: Drivers, since: float, notes: list[str]
) -> Iterator[tuple[Driver, PastRun]]:
    """Yield each conversation that has made a call. What cannot be read goes into `notes`."""
    span = Span(since, runtime.clock.now())
    for client in runtime.adapters.clients:
        if not ((client.driver or client.rows) and home_of(runtime, client).is_dir()):
            continue
        try:
            driver = drivers.setdefault(client.name, driver_of(runtime, client))
            yield from ((driver, run) for run in driver.past_runs(span) if run.usage.calls)
        except Exception as error:
            crash_log.record_if_unexpected(runtime.state_folder, f"reading {client.name}", error)
            notes.append(f"The runs of {client.title} could not all be read ({crash_log.describe(error)}).")


def spent_today(runtime: Runtime, drivers: Drivers, notes: list[str]) -> spending.Spent:
    """Add up the calls of all agents since local midnight, ended ones too."""
    midnight = datetime.fromtimestamp(runtime.clock.now()).replace(hour=0, minute=0, second=0, microsecond=0)
    runs = past_runs(runtime, drivers, midnight.timestamp(), notes)
    return spending.added(run.usage.spent for _, run in runs)


def unpriced_note(prices: Prices, spent: spending.Spent) -> list[str]:
    models = prices.unpriced(spent)
    return [f"Not in the total, as omx has no price for it: {some_of(models)}."] if models else []
