import json
import subprocess
import sys

import pytest
import torch
from blobs import blobs, save_data

import legonet
from legonet.engine.learner import Learner

TWO_RANKS = """
import os, sys, legonet
from legonet.engine.training import Training
run = Training.run
def run_and_tell(self, folds):
    (trained,) = run(self, folds)
    total = sum(float(weights.double().sum()) for weights in trained.networks[0].parameters())
    with open(f"{sys.argv[2]}-{os.environ['RANK']}.txt", "w") as file:
        print(total, trained.member.steps, trained.curve[0]["loss"], file=file)
    return [trained]
Training.run = run_and_tell
legonet.train(sys.argv[1], out=sys.argv[2], steps=40)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="binds gloo to Linux's loopback interface")
def test_two_ranks_see_other_batches_and_end_with_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "script.py").write_text(TWO_RANKS)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    arguments = [tmp_path / "script.py", save_data(tmp_path / "data", blobs()), tmp_path / "run"]
    subprocess.run(torchrun + arguments, check=True, timeout=300)
    first, second = ((tmp_path / f"run-{rank}.txt").read_text().split() for rank in (0, 1))
    assert first[:2] == second[:2] and first[2] != second[2]
    assert json.loads((tmp_path / "run/summary.json").read_text())["dice"] > 0.8


@pytest.mark.skipif(torch.get_num_threads() > 1, reason="sums are split by thread, and a worker has one")
def test_folds_in_other_processes_equal_the_local_ones(tmp_path):
    data, options = save_data(tmp_path / "data", blobs(4)), {"steps": 5, "folds": 2, "fold": "all"}
    here = legonet.train(data, out=tmp_path / "here", **options)
    there = legonet.train(data, out=tmp_path / "there", executor=legonet.Executor("processes", 2), **options)
    assert (here.out / "weights.safetensors").read_bytes() == (there.out / "weights.safetensors").read_bytes()


def test_running_out_of_memory_shrinks_the_batch_then_the_patch(tmp_path, monkeypatch):
    shapes, loss = [], Learner.loss

    def little_memory(self, batch):
        shapes.append(tuple(batch.target.shape))
        if batch.target.numel() > 2 * 16 * 24 * 24:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return loss(self, batch)

    monkeypatch.setattr(Learner, "loss", little_memory)
    legonet.train(blobs(shape=(24, 24, 24)), out=tmp_path, steps=2, options={"batch": 4})
    assert shapes == [(4, 24, 24, 24), (2, 24, 24, 24), (2, 16, 24, 24), (2, 16, 24, 24)]
