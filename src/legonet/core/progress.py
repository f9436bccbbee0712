"""Progress of long jobs. The library reports it; whoever owns the screen may display it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol


class Advance(Protocol):
    def __call__(self, amount: float = 1) -> None: ...


Display = Callable[[str, float], AbstractContextManager[Advance]]
_display: Display | None = None


def display_with(display: Display | None) -> None:
    global _display
    _display = display


def progress(description: str, total: float) -> AbstractContextManager[Advance]:
    """Open a bar, as in `with progress("Reading", len(files)) as advance: ...; advance()`."""
    return _display(description, total) if _display else nullcontext(lambda amount=1: None)
