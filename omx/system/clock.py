"""Tells the time and waits, as an object that a test can replace."""

import time
from collections.abc import Callable


class Clock:
    def now(self) -> float:
        return time.time()

    def elapsed(self) -> float:
        """Return the seconds on a clock that never jumps."""
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(max(0, seconds))

    def wait(self, seconds: float, until: Callable[[], object], every: float = 0.02) -> bool:
        """Poll `until` for at most `seconds`, and say whether it came true."""
        deadline = self.elapsed() + seconds
        while not until():
            left = deadline - self.elapsed()
            if left <= 0:
                return False
            self.sleep(min(every, left))
        return True
