import logging
import os
import subprocess
import sys
import time

import psutil
import pytest

from legonet.cli._executor_options import executor_of
from legonet.core.durations import parse_duration
from legonet.core.errors import InputError
from legonet.core.jobs import Executor, WorkerError, open_executor
from legonet.core.jobs.on_slurm import sbatch_options
from legonet.core.jobs.processes import worker_environments


def test_the_default_runs_in_this_process():
    with open_executor() as jobs:
        good, bad = jobs.submit(os.getpid), jobs.submit(parse_duration, "soon")
    assert good.done() and good.result() == os.getpid()
    with pytest.raises(InputError):
        bad.result()


def test_a_dead_worker_costs_only_its_own_job(caplog):
    with open_executor(Executor("processes", 2)) as jobs:
        slow, dead = jobs.submit(time.sleep, 0.5), jobs.submit(os._exit, 137)
        bad, later = jobs.submit(parse_duration, "soon"), [jobs.submit(pow, 2, n) for n in range(4)]
        assert [handle.result() for handle in (slow, *later)] == [None, 1, 2, 4, 8]
        with pytest.raises(WorkerError, match=r"status 137.*memory"):
            dead.result()
        with pytest.raises(InputError, match="90s, 5m or 2h"):
            bad.result()
        jobs.submit(logging.getLogger("legonet.job").warning, "heard").result()
    assert caplog.messages == ["heard"]


def test_leaving_the_block_stops_the_jobs():
    with pytest.raises(KeyboardInterrupt), open_executor(Executor("processes", 1)) as jobs:
        worker = jobs.submit(os.getpid).result()
        handles = [jobs.submit(time.sleep, 600) for _ in range(3)]
        raise KeyboardInterrupt
    assert all(handle.done() for handle in handles) and not psutil.pid_exists(worker)


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    (tmp_path / "script.py").write_text(
        "from legonet.core.jobs import open_executor\n"
        "with open_executor('processes') as jobs: jobs.submit(abs, 1).result()"
    )
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=60
    )
    assert "A worker process could not start" in done.stderr.splitlines()[-1]


def test_gpus_are_dealt_out_from_those_that_are_visible(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    assert [one["CUDA_VISIBLE_DEVICES"] for one in worker_environments(3, gpus=2)] == ["4", "7", "4"]


@pytest.mark.parametrize(
    ("workers", "gpus", "jobs", "expected"),
    [
        (None, 0, 9, Executor()),
        (None, 1, 9, Executor()),
        (None, 4, 1, Executor()),
        (None, 4, 3, Executor("processes", 3)),
        (2, 0, 9, Executor("processes", 2)),
    ],
)
def test_auto_starts_processes_only_where_they_help(workers, gpus, jobs, expected):
    assert Executor("auto", workers).settled(gpus, jobs) == expected


def test_slurm_options_as_people_type_them():
    stated = executor_of("Slurm", None, ["--cpus-per-task=8", "time = 1:00:00", "exclusive"], None).slurm
    expected = {"cpus_per_task": "8", "time": "1:00:00", "exclusive": True, "gres": "gpu:1"}
    assert sbatch_options(stated, "cuda") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("slrum", None, None, None), "Did you mean 'slurm'"),
        (("processes", 0, None, None), "1 or more"),
        (("local", 2, None, None), "has one worker"),
        (("auto", None, ["mem=1G"], None), "without --executor slurm"),
        (("slurm", None, ["mem 1G"], None), "NAME=VALUE"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        executor_of(*options)
