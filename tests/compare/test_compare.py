"""Whole comparisons, on tiny synthetic scans for a few steps."""

import json
import logging
import shutil
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from legonet.api.compare import compare
from legonet.api.train import train
from legonet.cli import build_app
from legonet.core.errors import InputError
from legonet.io import write_mask, write_scan
from legonet.io.phantom import airway_phantom

SHAPE = (32, 32, 6)
TINY = {"steps": 4, "folds": 2, "options": {"width": 4, "batch": 2}}
PLUGIN = """
import legonet, torch

class Broken(torch.nn.Conv2d):
    def forward(self, x):
        raise ZeroDivisionError("on purpose")

@legonet.register_network("broken-on-purpose", dims=2)
def broken(in_channels, classes):
    return Broken(in_channels, classes, 1)
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for part in ("images", "masks"):
        (folder / part).mkdir()
    for seed in range(6):
        scan, mask = airway_phantom(seed, shape=SHAPE)
        write_scan(scan, folder / "images" / f"p{seed}.nii.gz")
        write_mask(mask, folder / "masks" / f"p{seed}.nii.gz")
    return folder


MODELS = ["unet2d:name=<b>50%_a|b", "unet2d:seed=1"]


@pytest.fixture(scope="module")
def seeds(data, tmp_path_factory):
    return compare(data, models=MODELS, out=tmp_path_factory.mktemp("seeds"), **TINY)


def runs_of(comparison):
    return [comparison.out / run for run in comparison.table["run"]]


def test_one_method_under_two_seeds_shows_no_difference(seeds):
    assert seeds.winner is None
    assert seeds.verdict.startswith("No difference shown at equal steps (4 steps for each method and fold)")
    assert pd.read_csv(seeds.out / "tests.csv")[["pairs", "patients"]].to_numpy().tolist() == [[2, 6]]
    assert any("optimistic" in caveat for caveat in seeds.caveats)


def test_the_table_agrees_with_each_runs_own_scores(seeds):
    for row in pd.read_csv(seeds.out / "comparison.csv").itertuples():
        summary = json.loads((seeds.out / row.run / "summary.json").read_text())
        assert row.dice == pytest.approx(sum(fold["dice"] for fold in summary["folds"]) / 2)
        assert row.seconds == pytest.approx(summary["seconds"] / 2, abs=0.01)
        assert (row.steps, row.converged) == (4, False)
        assert row.parameters > 100_000 and row.gmacs > 0 and row.peak_memory_gib > 0.05


def test_a_name_stays_text_in_every_format(seeds):
    page, markdown, latex = (
        (seeds.out / name).read_text("utf-8") for name in ("report.html", "tables.md", "tables.tex")
    )
    assert "&lt;b&gt;50%_a|b" in page and "<b>50" not in page
    assert r"\<b\>50%\_a\|b" in markdown
    assert r"$<$b$>$50\%\_a$|$b" in latex
    assert 'data-name="side-by-side"' in page and 'data-name="slices"' in page


def test_the_same_call_trains_only_what_is_unfinished(data, seeds, tmp_path):
    out = shutil.copytree(seeds.out, tmp_path / "moved")
    kept, lost = (out / run for run in seeds.table["run"])
    written = (kept / "weights.safetensors").stat().st_mtime_ns
    shutil.rmtree(lost)
    again = compare(data, models=MODELS, out=out, **TINY)
    assert (kept / "weights.safetensors").stat().st_mtime_ns == written
    pd.testing.assert_frame_equal(again.tests, seeds.tests)
    with pytest.raises(InputError, match="different set of methods"):
        compare(data, models=["unet2d", "unet2d:seed=2"], out=out, **TINY)


def test_finished_runs_give_the_same_tests(data, seeds, tmp_path):
    arguments = ["compare", *runs_of(seeds), "--out", tmp_path, "--data", data]
    logger = logging.getLogger("legonet")
    handlers = logger.handlers
    result = CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)
    logger.handlers = handlers
    assert result.exit_code == 0 and "one method under different seeds" in result.stdout
    assert pd.read_csv(tmp_path / "tests.csv")["difference"][0] == pytest.approx(seeds.tests["difference"][0])
    assert 'data-name="side-by-side"' in (tmp_path / "report.html").read_text("utf-8")


def test_finished_runs_are_compared_without_torch(seeds):
    code = "import sys, legonet; legonet.compare(*sys.argv[1:]); print('torch' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code, *runs_of(seeds)], text=True).strip() == "False"
    )


def test_a_run_that_did_not_record_its_size_is_counted(seeds, tmp_path, monkeypatch):
    for name, run in zip("ab", runs_of(seeds), strict=True):
        file = shutil.copytree(run, tmp_path / name) / "summary.json"
        summary = json.loads(file.read_text())
        del summary["network"]
        file.write_text(json.dumps(summary))
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    columns = ["parameters", "gmacs"]
    assert compare("~/a", "~/b").table[columns].equals(seeds.table[columns])


def test_runs_on_different_folds_or_masks_are_refused(data, seeds, tmp_path):
    first, second = runs_of(seeds)
    other = train(data, model="unet2d", out=tmp_path / "three", **TINY | {"folds": 3})
    with pytest.raises(InputError, match="different folds"):
        compare(first, other)
    scores = shutil.copytree(second, tmp_path / "relabelled") / "scores.csv"
    pd.read_csv(scores).assign(reference_ml=1).to_csv(scores, index=False)
    with pytest.raises(InputError, match="different masks"):
        compare(first, scores.parent)


def test_a_failure_gets_a_row_and_only_the_best_sees_the_test_set(data, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(PLUGIN)
    models = ["broken-on-purpose", "unet2d", "unet2d:skips=concat"]
    result = compare(data, models=models, plugins=[plugin], fold=0, test=0.34, out=tmp_path / "out", **TINY)
    assert result.table["status"].tolist() == ["failed", "done", "done"]
    assert result.failed == {"broken-on-purpose": "ZeroDivisionError: on purpose"}
    assert result.winner is None and "one fold" in result.verdict
    assert result.test["method"] == result.table["method"][result.table["dice"].idxmax()]
    tested = set(pd.read_csv(result.out / "test" / "scores.csv")["case"])
    assert len(tested) == 2
    for run in result.table["run"].dropna():
        (fold,) = json.loads((result.out / run / "splits.json").read_text())
        assert tested.isdisjoint(fold["train"] + fold["val"])
        assert not (result.out / run / "test").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"models": ["unet2d", "unet2d:activation=gleu"], "steps": 1}, "Did you mean 'gelu'"),
        ({"models": ["unet2d", "unet2d:seed=1"], "steps": 1, "fold": "none"}, "No patient can be held out"),
        ({"models": ["unet2d", "unet2d:seed=1"], "budget": "0.1s"}, "too short.*is for each"),
    ],
)
def test_a_refused_comparison_leaves_its_folder_free(data, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        compare(data, out=tmp_path, options={"width": 4}, **arguments)
    assert {file.name for file in tmp_path.rglob("*")} <= {".legonet", "lock", "settings.json"}


STUDY = """
recipe = "paper"
fold = 0
[[round]]
model = "unet2d"
grid.activation = ["gelu", "relu"]
[[round]]
keep_winner = true
methods = [{ alpha = 1, pretrain = "reconstruct" }, { alpha = 10, pretrain = "reconstruct" }, {}]
[[round]]
model = "crop2d"
grid.margin = [0.1, 0.5]
"""


def test_a_study_keeps_its_winner_and_shares_its_stages(data, tmp_path, caplog):
    (study := tmp_path / "study.toml").write_text(STUDY)
    unlabelled = [
        airway_phantom(seed, shape=SHAPE)[0] for seed in (0, 10, 11)
    ]  # the first is in the data too
    with caplog.at_level(logging.INFO, "legonet"):
        result = compare(
            data,
            study=study,
            unlabelled=unlabelled,
            out=tmp_path / "out",
            steps=6,
            options=["width=4", "size=32x32"],
        )
    assert not result.failed
    assert caplog.text.index("This will take about") < caplog.text.index("Training ")
    first, second, _ = (rows for _, rows in result.table.groupby("round"))
    assert second["run"].iloc[-1] == first["run"][first["dice"].idxmax()]
    assert result.table["steps"].tolist() == [6] * 7  # with the 2 of pretraining, or the 3 of a first stage
    summaries = [json.loads(file.read_text()) for file in result.out.glob("runs/*/summary.json")]
    assert len(summaries) == 2 + (1 + 2) + (1 + 2)
    assert [summary["cases"] for summary in summaries if "task" in summary] == [2]
