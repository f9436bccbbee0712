"""A job on its way to a worker and back, the same for every backend."""

from __future__ import annotations

import logging
import os
import pickle
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from legonet.core.errors import InputError, TrainingError


class WorkerError(TrainingError):
    """A worker ended before its job did."""


def worker_died(how: str) -> WorkerError:
    return WorkerError(
        f"Its worker died ({how}). The likely cause is too little memory: use fewer --workers or a machine "
        "with more memory, and repeat the command, which does only what is missing."
    )


@dataclass
class Outcome:
    value: Any = None
    error: Exception | None = None
    messages: list[tuple[str, int, str]] = field(default_factory=list)  # logger, level and text

    def unwrap(self) -> Any:
        """Back in the calling process: repeat what the job logged, then return or raise as it did."""
        for name, level, text in self.messages:
            logging.getLogger(name).log(level, text)
        if self.error:
            raise self.error
        return self.value


class _Collector(logging.Handler):
    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self._messages = outcome.messages

    def emit(self, record: logging.LogRecord) -> None:
        self._messages.append((record.name, record.levelno, record.getMessage()))


def _portable(error: Exception) -> Exception:
    """The error with the worker's traceback as a note; a plain one if it would not survive the trip."""
    trace = "In the worker:\n" + "".join(traceback.format_exception(error))
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(repr(error))
    copy.add_note(trace)
    return copy


@dataclass(frozen=True)
class Call:
    # Pickled already, so that its libraries are imported only once the worker has its cores and GPU.
    function_and_arguments: bytes
    working_folder: Path
    plugins: tuple[str | Path, ...]


def run_call(call: Call) -> Outcome:
    from legonet.core import catalog

    outcome, logger = Outcome(), logging.getLogger("legonet")
    logger.handlers, logger.propagate = [_Collector(outcome)], False
    logger.setLevel(logging.INFO)
    try:
        if not call.working_folder.is_dir():
            raise InputError(
                f"A worker cannot see {call.working_folder}. Start the command in a folder that every "
                "machine has under the same path, and keep the data and --out on such storage too."
            )
        os.chdir(call.working_folder)
        catalog.load_plugins(call.plugins)
        function, arguments = pickle.loads(call.function_and_arguments)
        outcome.value = function(*arguments)
    except Exception as error:
        outcome.error = _portable(error)
    return outcome


class Backend(Protocol):
    workers: int

    def run(self, call: Call) -> Outcome:
        """Run a job and wait for it. Up to `workers` threads call this at once."""

    def stop(self) -> None:
        """Stop the jobs that are running, so that every `run` returns."""

    def close(self) -> None:
        """Let go of the cluster, once every `run` has returned."""
        return
