"""Runs the commands and programs of the README and the manual, on tiny scans and for two steps."""

import re
import shlex
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from dicom_files import rtstruct, save, save_series, slices, square, study
from typer.main import get_command
from typer.testing import CliRunner

import legonet
from legonet.cli import build_app
from legonet.io import write_mask, write_scan
from legonet.io.phantom import artery_phantom

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("benchmarks/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
WITH_EXAMPLES = [page for page in PAGES if re.search("```(python|sh\nlegonet)", page.read_text("utf-8"))]
# These need a cluster, which tests/scale starts, or the public data of a benchmark. They are only parsed.
ELSEWHERE = {"ray", "slurm", "DATA"}
# What makes a paper's network small enough for a test.
SHRUNK = {
    "legonet-v2": "--option width=8 --option size=32",
    "airway-ablation": "--option width=4 --option size=32x32 --option norm=batch --option augment=0",
    "airway-multi-stage": "--option width=4 --option size=16x32x32",
}


def save_cohort(seeds, scans, **shifts):
    """Scans, and for each other folder the true masks moved by so many voxels."""
    for folder in (scans, *shifts):
        Path(folder).mkdir(parents=True)
    for seed in seeds:
        scan, mask = artery_phantom(seed, shape=(24, 24, 16))
        write_scan(scan, f"{scans}/patient{seed:03}.nii.gz")
        for folder, shift in shifts.items():
            write_mask(replace(mask, data=np.roll(mask.data, shift, 0)), f"{folder}/patient{seed:03}.nii.gz")


def save_dicom():
    for n in range(2):
        pixels = np.random.default_rng(n).normal(0, 20, (8, 16, 16)).astype(np.int16)
        images = slices(pixels, **study(f"P{n}", SeriesDescription="CorCTA 75%"))
        contours = rtstruct(images, {"GTV_1": [square(4, 10, z) for z in (2, 4, 6)]})
        save(save_series(Path(f"export/{n}"), images) / "RS.dcm", contours)
    shutil.copytree("export/0", "study")
    shutil.move("study/RS.dcm", "RS.dcm")
    legonet.convert("RS.dcm", "mask.nii.gz", like="study")


def save_review():
    """One case is corrected, and the others are accepted."""
    legonet.review("predictions", scans="scans", out="review")
    Path("review/decisions.csv").write_text("case,decision\npatient001,reject\npatient002,accept\n")
    legonet.review("predictions", scans="scans", out="review")
    write_mask(legonet.read_mask("references/patient001.nii.gz"), "review/edit/patient001/mask.seg.nrrd")
    legonet.review("predictions", scans="scans", out="review")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Everything that the pages take for granted."""
    folder = tmp_path_factory.mktemp("manual")
    with chdir(folder):
        save_cohort(
            (1, 2), "scans", masks=0, references=0, predictions=1, first=0, repeat=1, junior=2, edited=0
        )
        save_cohort((3, 4), "data/images", **{"data/masks": 0})
        save_cohort((5,), "unlabelled")
        shutil.copytree("scans", "new-scans")
        Path("arch.csv").write_text("case,upper_mm\npatient001,-60\n")
        for seed, name in enumerate(("run", "other-run")):
            legonet.train("data", steps=2, seed=seed, out=name)
        save_dicom()
    return folder


def shortened(words):
    if words[0] not in ("train", "pretrain") and words[:2] != ["compare", "data/"]:
        return words
    if "--budget" in words:
        del words[(at := words.index("--budget")) : at + 2]
    smaller = " ".join(options for name, options in SHRUNK.items() if name in words)
    return [*words, "--steps", "2", *smaller.split()]


def run_command(words):
    if ELSEWHERE & set(words):
        get_command(build_app()).commands[words[0]].make_context(words[0], words[1:])
        return
    if "--out" in words and words[0] != "review":
        shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
    if words[0] == "export":
        pytest.importorskip("onnxscript")
    result = CliRunner().invoke(build_app(), shortened(words), catch_exceptions=False)
    assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"


def run_program(text, names):
    for out in re.findall(r'out="(.*?)"', text):
        shutil.rmtree(out, ignore_errors=True)
    if "@legonet.register" in text:
        Path("my_parts.py").write_text(text)
    else:
        exec(re.sub(r'budget="\w+"', "steps=2", text), names)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_a_page_works_as_written(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    text, names, tried = page.read_text("utf-8"), {"legonet": legonet, "__name__": "__main__"}, 0
    if "review/" in text:
        save_review()
    for language, block in BLOCK.findall(text):
        if language == "python":
            run_program(block, names)
            tried += 1
        for line in re.findall(r"^legonet (.*)", block.replace("\\\n", " "), re.MULTILINE):
            run_command(shlex.split(line, comments=True))
            tried += 1
    assert tried


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
