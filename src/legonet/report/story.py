"""A methods paragraph, written from the card of the model that was really trained."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import pandas as pd

from legonet.core import catalog
from legonet.core.specs import Card, Pass
from legonet.report.accuracy import TrainingStory
from legonet.report.page import count

_LOSSES = {
    "dice-ce": "Dice plus cross-entropy loss",
    "dice-focal": "Dice plus focal loss",
    "dice": "Dice loss",
    "yolo": "YOLO's detection and mask losses",
    "reconstruct": "a reconstruction loss",
}
_OPTIMISERS = {"muon": "Muon (AdamW for biases, norms and outer layers)", "adamw": "AdamW", "adam": "Adam"}
_SCHEDULES = {
    "linear": "warmed up and then lowered linearly to zero",
    "cosine-restarts": "annealed on a cosine with warm restarts",
    "polynomial": "lowered polynomially",
}


@dataclass(frozen=True, kw_only=True)
class Sample:
    """Who was trained on, in any fold."""

    cases: int
    patients: int
    fold_count: int = 0
    test_cases: int = 0
    parent: Card | None = None


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _sides(values: Sequence[float | None]) -> str:
    return " × ".join(f"{value:.3g}" for value in values if value)


def _preparation(card: Card, spec: Pass) -> str:
    steps = []
    if any(spec.grid.spacing_mm):
        steps.append(f"resampled to {_sides(spec.grid.spacing_mm)} mm{' in plane' * (spec.dims == 2)}")
    if any(spec.grid.shape):
        steps.append(f"resized to {_sides(spec.grid.shape)} voxels")
    kinds = dict.fromkeys(reason.value for reason in card.plan.reasons if reason.setting == "Intensities")
    return f"Scans were {_listed([*steps, 'normalised'])} by {'; '.join(kinds)}."


def _augmentation(spec: Pass) -> str:
    used = {
        name: True
        for augment in spec.augments
        for name, on in {
            "shifts": augment.shift,
            f"rotation (up to {augment.rotate_deg:g}°)": augment.rotate_deg,
            "scaling": augment.zoom,
            "elastic warps": augment.elastic_voxels,
            "flips": augment.flips,
            "gamma and contrast changes": augment.gamma,
            "noise": augment.noise,
        }.items()
        if on
    }
    return f"Samples were augmented by {_listed(list(used))}." if used else "No augmentation was used."


def _training(card: Card, spec: Pass, curve: pd.DataFrame) -> str:
    plan, optimiser = card.plan, spec.optimiser
    losses = dict.fromkeys(
        _LOSSES.get(name, f"the {name} task") for s in spec.stages for name in s.objectives
    )
    steps = sorted(member.steps for member in card.members)
    length = f"{steps[0]:,}" if steps[0] == steps[-1] else f"{steps[0]:,} to {steps[-1]:,}"
    seconds = (
        curve[curve["stage"] != "locate"]
        .groupby(["fold", "stage"])["seconds"]
        .max()
        .groupby("fold")
        .sum()
        .mean()
    )
    stages = f", in {len(spec.stages)} stages," if len(spec.stages) > 1 else ""
    trained = f"The network was trained{stages} for"
    if spec.copies > 1:
        trained = f"{spec.copies} copies of the network were trained apart, for a total of"
    return (
        f"{trained} {length} steps ({seconds:,.0f} "
        f"s{' a fold' * (len(steps) > 1)} on "
        f"{plan.device}, {plan.precision}, seed {plan.seed}) on batches of {spec.batch} × "
        f"{_sides([side for side in spec.patch if side > 1])} voxels, with {_listed(list(losses))} and "
        f"{_OPTIMISERS[optimiser.name]} at a rate of {optimiser.rate:g}, {_SCHEDULES[optimiser.schedule]}."
    )


def _clean_up(card: Card) -> str:
    gaps = [member.main_part_gap_mm for member in card.members]
    if not (cleaned := [name for label, name in card.labels.items() if any(label in own for own in gaps)]):
        return "Predictions were not cleaned up."
    widest_mm = max(gap_mm for own in gaps for gap_mm in own.values())
    bridged = f" (for slender ones, with parts up to {widest_mm:.0f} mm from it)" if widest_mm else ""
    where = "" if all(own.keys() == gaps[0].keys() for own in gaps) else ", in some or all folds,"
    return (
        f"Predictions of {_listed(cleaned)} were{where} cut down to their largest connected part{bridged}, "
        "a choice made from the training masks alone."
    )


def _evaluation(card: Card, sample: Sample, summary: Mapping[str, Any]) -> list[str]:
    averaged = card.plan.passes[-1].averaged
    sentences = [f"Predictions were averaged over {_listed(averaged)}."] if averaged else []
    sentences.append(_clean_up(card))
    if any(fold["fold"] not in ("test", "not given") for fold in summary["folds"]):
        which = "each" if len(card.members) == sample.fold_count else "one"
        held_out = f"Patients were divided into {sample.fold_count} folds, {which} of which was held out"
        sentences.append(
            f"{held_out if sample.fold_count > 1 else 'Some patients were held out'} and scored on the "
            f"scans' own grids ({count(summary['cases'], 'scan')})."
        )
    if sample.test_cases:
        sentences.append(f"A separate test set of {count(sample.test_cases, 'scan')} was scored once.")
    if summary["cases"]:
        sentences.append(summary["conventions"]["intervals"])
    return sentences


def training_story(
    card: Card, curve: pd.DataFrame, sample: Sample, summary: Mapping[str, Any]
) -> TrainingStory:
    spec = card.plan.passes[-1]
    aim = f"to segment {_listed(list(card.labels.values()))}" if card.labels else "without labels"
    options = spec.spelt_options
    kind = "" if card.modalities_guessed else f"{_listed(card.modalities)} "
    sentences = [
        f"A {spec.dims}D network ({spec.network}: {catalog.method(spec.network).source}; {options}) was "
        f"trained {aim} on {count(sample.cases, kind + 'scan')} of "
        f"{count(sample.patients, 'patient')}, with legonet {card.versions['legonet']} and PyTorch "
        f"{card.versions['torch']}.",
        _preparation(card, spec),
    ]
    if (coarse := card.plan.passes[0]).locates:
        sentences.append(
            f"A small U-Net at {_sides(coarse.grid.spacing_mm)} mm first located the structure, and the "
            f"network ran within {coarse.margin_mm:.0f} mm of what it found."
        )
    if sample.parent:
        task = sample.parent.plan.task
        sentences.append(
            f"The network started from a model {f'pretrained by {task}' if task else 'trained earlier'}."
        )
    sentences += [_training(card, spec, curve), _augmentation(spec)]
    if any(member.best_epoch is not None for member in card.members):
        sentences.append("The best epoch on an inner split of the training patients was kept.")
    if card.labels:
        sentences += _evaluation(card, sample, summary)
    return TrainingStory([astuple(reason) for reason in card.plan.reasons], curve, " ".join(sentences))
