"""The library's log and progress, shown on standard error."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from legonet.core import progress

_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    TaskProgressColumn(),
    TimeRemainingColumn(),
    TextColumn("left"),
    console=_console,
    transient=True,
    refresh_per_second=2,
    disable=not _console.is_terminal,
)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        _console.print(prefix + record.getMessage())


@contextmanager
def _bar(description: str, total: float) -> Iterator[progress.Advance]:
    task = _bars.add_task(description, total=total)
    _bars.start()
    try:
        yield lambda amount=1: _bars.advance(task, amount)
    finally:
        _bars.remove_task(task)
        if not _bars.tasks:
            _bars.stop()


def show_log_and_progress() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A legacy Windows code page cannot spell every case name.
            stream.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("legonet")
    logger.handlers = [_Handler()]
    logger.setLevel(logging.INFO)
    progress.display_with(_bar)
