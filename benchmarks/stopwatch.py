"""The wall time and peak memory of a process."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil


class Timing(NamedTuple):
    seconds: float
    gib: float
    printed: str


def timed_python(*arguments):
    started, peak, ended = time.perf_counter(), 0, threading.Event()
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def watch():
        nonlocal peak
        with suppress(psutil.Error):
            watched = psutil.Process(process.pid)
            while not ended.wait(0.02):
                peak = max(peak, watched.memory_info().rss)

    threading.Thread(target=watch).start()
    printed, _ = process.communicate()
    ended.set()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{printed}")
    return Timing(time.perf_counter() - started, peak / 2**30, printed)


def timed(*arguments):
    """Of a legonet command."""
    return timed_python("-m", "legonet", *arguments)
