"""Real processes that die."""

import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from cohorts import DEADLY, PLUGIN, SLOW, command, contents, save_model, save_scans, stamps, whole_masks
from helpers import grid_of
from torch.nn.functional import interpolate

import legonet
from legonet.core.errors import InputError

posix = pytest.mark.skipif(sys.platform != "linux", reason="forks, or reads Linux's memory figures")

# Forking spares each attempt the import of torch, so that the kills land in the work.
ATTEMPTS = """
import os, random, signal, sys, time
from pathlib import Path
from cohorts import PLUGIN, stamps, whole_masks
from legonet.api.predict import predict

model, scans, out = map(Path, sys.argv[1:4])
def attempt(scans, out):
    if not (child := os.fork()):
        try:
            predict(model, scans, out=out, plugins=[PLUGIN], device="cpu")
        finally:
            os._exit(0)
    return child
"""
RANDOM_KILLS = """
predict(model, scans / "s000.nii.gz", out=out.with_name("warm"), plugins=[PLUGIN], device="cpu")
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it as ignored.
random.seed(0)
for round in range(15):
    before, child = stamps(out), attempt(scans, out)
    while round > 3 and stamps(out) == before and len(before) < 70:
        time.sleep(0.001)
    time.sleep(random.uniform(0, 0.012))
    os.kill(child, signal.SIGINT if round % 5 == 4 else signal.SIGKILL)
    os.waitpid(child, 0)
    assert before.items() <= stamps(out).items()
    print(len(whole_masks(out)))
"""


def run_script(text, *arguments):
    environment = os.environ | {"PYTHONPATH": str(PLUGIN.parents[1]), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, "-c", text, *arguments], capture_output=True, text=True, env=environment, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@posix
def test_kills_at_random_times_end_in_the_folder_of_an_unbroken_run(model, predict, tmp_path):
    scans, out = save_scans(tmp_path / "scans", 70), tmp_path / "out"
    counts = run_script(ATTEMPTS + RANDOM_KILLS, model, scans, out)
    assert len(set(counts)) >= 5  # The kills did land in the work.
    predict(scans, out=out)
    predict(scans, out=tmp_path / "unbroken")
    assert contents(out) == contents(tmp_path / "unbroken")
    assert not list(out.rglob(".partial*"))


@posix
def test_a_scan_that_kills_the_command_does_not_block_those_after_it(model, armed, tmp_path):
    scans, out = save_scans(tmp_path / "scans", 6, marked={1: DEADLY}), tmp_path / "out"
    run_script(ATTEMPTS + "for _ in range(3): os.waitpid(attempt(scans, out), 0)", model, scans, out)
    assert whole_masks(out) == [0, 2, 3, 4, 5]


def test_a_dead_worker_fails_its_scan_alone(model, predict, armed, tmp_path):
    scans, out = save_scans(tmp_path / "scans", 9, marked={1: DEADLY}), tmp_path / "out"
    done = subprocess.run(
        command(model, scans, out, "--executor", "processes", "--workers", 2, "--device", "cpu"),
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | {"STUB_LOADS": str(tmp_path / "loads")},
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "s001: Its worker died" in done.stderr and "memory" in done.stderr
    assert whole_masks(out) == [0, 2, 3, 4, 5, 6, 7, 8]
    assert pd.read_csv(out / "cases.csv")["status"][1] == "failed"
    loads = (tmp_path / "loads").read_text().split()
    assert len(set(loads)) == len(loads) >= 3  # once in each process

    armed.unlink()
    before = stamps(out)
    predict(scans, out=out)
    predict(scans, out=tmp_path / "local")
    assert before.items() < stamps(out).items() and contents(out) == contents(tmp_path / "local")


def test_a_second_command_is_refused_and_workers_end_with_their_command(model, predict, tmp_path):
    scans, out = save_scans(tmp_path / "scans", 2, marked={1: SLOW}), tmp_path / "out"
    with subprocess.Popen(command(model, scans, out, "--executor", "processes", "--workers", 1)) as first:
        try:
            wait_until((out / "s000.nii.gz").exists)
            workers = psutil.Process(first.pid).children()
            with pytest.raises(InputError, match="Another command is writing"):
                predict(scans, out=out)
        finally:
            first.kill()
    assert workers
    wait_until(lambda: not any(map(is_working, workers)))
    assert not predict(save_scans(scans, 2), out=out).failed


def is_working(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


PEAK = """
import sys, numpy as np
from cohorts import PLUGIN
from helpers import grid_of
from legonet import Volume, predict

def peak_mib():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
data = np.zeros((256, 256, 128), np.int16)
# Rods of every class, end to end, so that no class and no slab can be skipped.
data[8:248, 8:248] = np.arange(100).reshape(10, 10).repeat(24, 0).repeat(24, 1)[..., None]
before = peak_mib()
mask = predict(sys.argv[1], {"ct": Volume(data=data, grid=grid_of(data.shape))}, plugins=[PLUGIN]).masks["ct"]
print(peak_mib() - before, (mask.data == data)[20:248:24, 20:248:24].all())
"""


@posix
def test_a_hundred_classes_are_never_held_at_full_size(tmp_path):
    extra_mib, right = run_script(PEAK, save_model(tmp_path / "m", labels=99, spacing_mm=4, patch=32))
    assert int(extra_mib) < 1024 and right == "True"  # 100 x 256 x 256 x 128 x 4 bytes are 3,200 MiB.


def test_labels_made_slab_by_slab_are_those_made_at_once(model, tmp_path):
    data = np.random.default_rng(0).uniform(0, 99, (32, 32, 80)).astype(np.float32)
    scan = legonet.Volume(data=data, grid=grid_of(data.shape))
    many = save_model(tmp_path / "m", labels=99, spacing_mm=4, patch=4)
    mask = legonet.predict(many, {"ct": scan}, plugins=[PLUGIN], device="cpu").masks["ct"]

    # torch averages as it shrinks only in 2D, so the third axis takes a second turn.
    small = interpolate(torch.tensor(data)[None], (8, 20), mode="bilinear", antialias=True).movedim(1, 2)
    small = interpolate(small, (8, 20), mode="bilinear", antialias=True).movedim(1, 2)
    probabilities = (-8 * (small - torch.arange(100).view(-1, 1, 1, 1)).abs()).softmax(0)
    at_once = interpolate(probabilities[None], data.shape, mode="trilinear")[0].argmax(0)
    assert np.mean(mask.data == at_once.numpy()) > 0.9999  # Rounding may tip a tie.
