"""Reads and writes the amounts that a limit is given in, such as `2h` and `5M`."""

import re
from decimal import Decimal

_NUMBER = r"\d{1,15}(?:\.\d+)?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1}
_MULTIPLES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}


def seconds_in(value: object) -> float:
    """Read a time such as `90s`, `45m` or `1h30m`. A bare number could mean any unit, so it is refused."""
    text = str(value).lower().replace(" ", "")
    part = rf"({_NUMBER})(min|[dhms])"
    if re.fullmatch(f"(?:{part})+", text):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
        if seconds > 0:
            return seconds
    raise ValueError("it should be a time above zero with its unit, such as 90s, 45m or 2h")


def number_in(value: object) -> int:
    """Read a count such as `200`, `20,000`, `500k` or `1.5M`."""
    text = str(value).strip().lower().replace("_", "")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):  # Any other comma may be a decimal one.
        text = text.replace(",", "")
    if match := re.fullmatch(rf"({_NUMBER}) ?([kmbg]?)", text):
        number = Decimal(match[1]) * _MULTIPLES[match[2]]
        if number >= 1 and number == int(number):
            return int(number)
    raise ValueError("it should be a whole number above zero, such as 200, 500k or 5M")


def short_time(seconds: float) -> str:
    """Write a time in its two largest units, rounded down."""
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days}d{hours}h" if hours else f"{days}d"
    if hours:
        return f"{hours}h{minutes:02}m" if minutes else f"{hours}h"
    if minutes:
        return f"{minutes}m{rest:02}s" if rest and minutes < 10 else f"{minutes}m"
    return f"{rest}s"


def short_number(number: int) -> str:
    """Write a count in a few characters, rounded down."""
    for letter, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= 10 * size:
            return f"{number // size}{letter}"
        if number >= size and letter != "k":
            return f"{number * 10 // size / 10:g}{letter}"
    return str(number)
