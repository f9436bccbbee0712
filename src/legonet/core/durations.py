"""Durations as people type them, and the clock that a budget runs on."""

import math
import re
import time

from legonet.core.errors import InputError

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(
    r"\s*(\d+(?:[.,]\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*"
)


def parse_duration(duration: str | float) -> float:
    """Seconds, from a number of them or from text such as "90s", "5 min" or "1h30m"."""
    if isinstance(duration, str):
        text = duration.lower()
        parts = [] if _PART.sub("", text) else _PART.findall(text)
        seconds = sum(float(number.replace(",", ".")) * _UNIT_S[unit[0]] for number, unit in parts)
    else:
        seconds = float(duration)
    if not 0 < seconds < math.inf:
        raise InputError(f"The budget {duration!r} is not a length of time. Write it as 90s, 5m or 2h.")
    return seconds


def spell_duration(seconds: float) -> str:
    """Rounded, in a form that `parse_duration` reads."""
    if seconds < 180:
        return f"{seconds:.3g}s"
    return f"{math.ceil(seconds / 60)}m" if seconds < 3 * 3600 else f"{math.ceil(seconds / 360) / 10:g}h"


class Clock:
    """The time that a command has spent working."""

    def __init__(self, started: float | None = None) -> None:
        self._started = time.monotonic() if started is None else started

    @property
    def spent_s(self) -> float:
        return time.monotonic() - self._started

    def charge(self, seconds: float) -> None:
        """Add the work of an earlier, interrupted start; or with a negative value, forgive time asleep."""
        self._started -= seconds
