import numpy as np
import pytest
import torch
from cohorts import PLUGIN, save_model
from helpers import grid_of

import legonet
from legonet.core import limits
from legonet.engine import infer, tiles


@pytest.fixture
def segment(tmp_path):
    """Segments a scan whose values are its right labels, at another spacing than the model's."""
    model = save_model(tmp_path / "model", labels=20, spacing_mm=0.7, patch=16)
    values = np.random.default_rng(0).integers(0, 21, (5, 10, 5)).repeat(4, 0).repeat(4, 1).repeat(4, 2)
    scan = legonet.Volume(data=values.astype(np.int16), grid=grid_of(values.shape), modality="CT")
    return lambda: legonet.predict(model, {"a": scan}, plugins=[PLUGIN], device="cpu").masks["a"].data


def test_slabs_of_many_classes_are_cut_into_bands_that_give_the_same_mask(segment, monkeypatch):
    whole, heights, label = segment(), [], infer.likeliest_labels

    def noting_heights(slabs, weights, values, out):
        heights.append(out.shape[1])
        label(slabs, weights, values, out)

    monkeypatch.setattr(infer, "likeliest_labels", noting_heights)
    monkeypatch.setattr(tiles, "_SLAB_BYTES", 800_000)
    np.testing.assert_array_equal(segment(), whole)
    assert heights == [14, 14, 12] and len(np.unique(whole)) == 21


def test_running_out_of_memory_shrinks_the_batch_then_the_tile(segment, monkeypatch, caplog):
    whole, tried, forward = segment(), [], infer.Predictor._forward

    def little_memory(self, network, image, dims):
        tried.append(image[:, 0].shape)
        if image.numel() > 12 * 16 * 16:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return forward(self, network, image, dims)

    monkeypatch.setattr(infer.Predictor, "_forward", little_memory)
    assert np.mean(segment() == whole) > 0.999
    assert tried[0][0] > 1 and (1, 16, 16, 16) in tried and tried[-1] == (1, 12, 16, 16)
    assert "tiles of (12, 16, 16)" in caplog.text


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/slice/job",
            {
                "slice/job/cpu.max": "max 100000",
                "slice/cpu.max": "50000 100000",
                "memory.max": "1000",
                "memory.stat": "anon 300\nfile 600\nanon_thp 200",
            },
        ),
        (
            # A container sees its own group at the top, whatever it is called outside.
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1000",
                "memory/memory.stat": "rss 100\ntotal_cache 600\ntotal_rss 300",
            },
        ),
    ],
)
def test_both_versions_of_linuxs_control_groups_limit_cores_and_memory(tmp_path, monkeypatch, own, files):
    for name, text in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    assert limits.usable_cores.__wrapped__() == 1 and limits.free_memory_bytes() == 700
