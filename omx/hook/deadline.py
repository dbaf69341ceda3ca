"""Keeps a hook's cancel under 20 seconds, since a client kills a slow hook and then shows nothing."""

from collections.abc import Callable

from omx.settings import Settings
from omx.system.clock import Clock

_LONGEST = {"grace": 8, "interrupt_wait": 1, "terminate_wait": 3, "lock_wait": 2, "search_seconds": 1}
_ALL_WAITS = 16  # the rest is for starting, for SIGKILL to take effect and for the report


def shortened(settings: Settings) -> Settings:
    waits = {name: min(getattr(settings, name), longest) for name, longest in _LONGEST.items()}
    return settings.replace(**waits)


class HurriedClock(Clock):
    """Gives all waits one deadline, since those for several locks or a slow hook of the host add up."""

    def __init__(self) -> None:
        self.deadline = self.elapsed() + _ALL_WAITS

    def wait(self, seconds: float, until: Callable[[], object], every: float = 0.02) -> bool:
        return super().wait(min(seconds, self.deadline - self.elapsed()), until, every)
