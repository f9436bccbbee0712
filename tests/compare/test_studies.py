"""Studies are expanded and checked without any data."""

import pytest

from legonet.api._comparison_tasks import Programme, with_needs
from legonet.api._length import Length
from legonet.api.compare import compare
from legonet.core.errors import InputError
from legonet.core.studies import built_in_studies, load_study, parse_method


def programme(study, length=None, **options):
    design = load_study(study)
    base = {"recipe": design.defaults.get("recipe", "auto"), "seed": 0}
    return Programme(study=design, length=length or Length(), base=base, options=options, options_win=True)


def tasks_of(study, length=None, **options):
    return {entry.name: task for entry, task in programme(study, length, **options).foreseen()}


def written(tmp_path, text):
    (file := tmp_path / "study.toml").write_text(text, encoding="utf-8")
    return file


ENTRIES = {
    "airway-ablation": [12, 5, 12],
    "airway-crop": [8, 5],
    "airway-multi-stage": [7],
    "airway-semi-supervised": [7],
    "airway-single-stage": [10],
    "airway-split": [1],
    "legonet": [9],
    "legonet-blocks": [6],
    "legonet-pretraining": [4],
}


@pytest.mark.parametrize("name", built_in_studies())
def test_each_built_in_study_expands(name):
    assert [len(one.entries({})) for one in load_study(name).rounds] == ENTRIES[name]
    assert len(list(programme(name).foreseen())) == sum(ENTRIES[name])


def test_the_ablation_reaches_the_papers_final_network_by_the_papers_winners():
    ablation, winner, folders = programme("airway-ablation"), None, set()
    for number, name in enumerate(["width=16, augment=3", "clip99", "gelu, group, add"]):
        pairs = ablation.round(number, winner)
        folders |= {task.folder for _, task in pairs}
        winner, task = next(pair for pair in pairs if pair[0].name == name)
    assert (task.model, task.options) == (
        "unet2d",
        {"augment": 3, "normalise": "clip99"},
    )  # the rest are defaults
    assert len(folders) == 29 - 2  # Each later round has the last winner among its entries.


def test_the_alphas_share_one_pretraining_and_are_charged_for_it():
    tasks = tasks_of("airway-semi-supervised", Length(budget_s=90))
    joint = [tasks[f"unet2d reconstruct alpha={alpha}"] for alpha in (1, 10, 100)]
    assert len({task.pretraining.folder for task in joint}) == 1
    assert (joint[0].pretraining.length.budget_s, joint[0].length.budget_s) == pytest.approx((30, 60))
    assert tasks["unet2d"].length.budget_s == 90
    assert len(with_needs(tasks.values())) == 7 + 3


def test_the_plain_unet_is_the_first_stage_only_where_it_trains_as_long():
    tasks = tasks_of("airway-multi-stage")
    assert tasks["crop2d"].first == tasks["hybrid"].first == tasks["unet2d"]
    assert tasks["crop3d"].first == tasks["unet3d"]
    assert "attention3d (stand-in)" in tasks
    assert not any(task.first for task in tasks_of("airway-multi-stage", Length(budget_s=60)).values())


def test_the_crops_share_a_first_stage_of_half_the_budget():
    pairs = programme("airway-crop", Length(budget_s=60)).round(0, None)
    (first,) = {task.first.folder: task.first for _, task in pairs}.values()
    assert (first.model, first.options, first.length) == ("unet3d", {}, Length(budget_s=30))


def test_options_shrink_a_study_for_the_methods_that_have_them():
    tasks = tasks_of("airway-single-stage", width=4, instances=2)
    assert list(tasks)[:3] == ["unet2d", "unet3d", "swinv2-unetr"]  # no name claims a width that was replaced
    assert all(task.options["width"] == 4 for task in tasks.values())
    assert [name for name, task in tasks.items() if "instances" in task.options] == ["yolov8-seg"]


def test_seeds_are_a_factor_and_one_kind(tmp_path):
    tasks = tasks_of(written(tmp_path, 'methods = ["auto", "lego:blocks=se,ux"]\ngrid.seed = [0, 1]'))
    assert list(tasks) == ["auto, seed=0", "auto, seed=1", "lego se,ux, seed=0", "lego se,ux, seed=1"]
    assert len({task.kind for task in tasks.values()}) == 2
    assert len({task.folder for task in tasks.values()}) == 4


@pytest.mark.parametrize(
    "text", ["lego:blocks=se,ux,seed=1", "lego:blocks=se,ux:seed=1", " lego blocks=se,ux  Seed = 1"]
)
def test_a_method_keeps_the_commas_within_a_value(text):
    assert parse_method(text) == {"model": "lego", "blocks": "se,ux", "seed": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('model = "unet2d"\n[grid]\nwidht = [8, 16]', "'widht'. Did you mean 'width'"),
        ('model = "unet2d"\n[grid]\nsead = [0, 1]', "Did you mean 'seed'"),
        (
            'model = "unet2d"\n[gird]\nwidth = [8]',
            "study.toml: Unknown key of a study: 'gird'. Did you mean 'grid'",
        ),
        ('methods = ["unet2", "auto"]', "Did you mean 'unet2d'"),
        (
            "[[round]]\ngrid.seed = [0, 1]\n[[round]]\ngrid.augment = [0, 7]",
            "augment must be one of 0, 1, 2, 3",
        ),
        ('methods = ["unet2d:pretrain=maskd"]', "Did you mean 'masked'"),
        ('methods = ["unet2d:pretrain=masked"]', "--unlabelled"),
        ('methods = ["unet2d", "unet2d:width=16"]', "are the same"),
        ("[grid]\nwidth = 8", "needs a list"),
        ("[[round]]\nkeep_winner = true", "no winner to keep"),
        ("methods = [unet2d]", "is not TOML"),
        ("", "nothing to train"),
        (f"grid.seed = {list(range(15))}\ngrid.width = {list(range(15))}", "225 entries"),
    ],
)
def test_a_mistake_is_refused_before_the_data_is_looked_at(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        compare("no such data", study=written(tmp_path, text), out=tmp_path / "out")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"study": "airway-ablaton"}, "Did you mean 'airway-ablation'"),
        ({"study": "legonet", "options": ["widht=4"]}, "Did you mean 'width'"),
        ({"models": ["auto", "unet2d"], "options": ["size=32"]}, "belongs to --recipe paper"),
        ({"models": ["auto"]}, "at least twice"),
        ({"models": ["auto", "unet2d"], "steps": 5, "budget": "1m"}, "only one of"),
        ({"models": ["auto", "unet2d"], "unlabelled": "scans"}, "No method uses"),
        ({}, "Say what to compare"),
    ],
)
def test_wrong_arguments_are_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        compare("no such data", out=tmp_path, **arguments)
