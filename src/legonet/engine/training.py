"""Carrying out a plan: each fold, pass and stage in turn, on the one loop."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from legonet.core.durations import Clock
from legonet.core.image import Box, dice
from legonet.core.progress import Advance, progress
from legonet.core.specs import Augment, Member, Pass, Plan
from legonet.core.threads import in_threads
from legonet.engine import ranks
from legonet.engine.cache import Example, Item, Shelf, make_item
from legonet.engine.cleanup import choose_cleanup
from legonet.engine.fit import Span, fit
from legonet.engine.folds import (
    TrainingFold,
    derive_seed,
    epoch_steps,
    fit_channels,
    make_learner,
    make_sampler,
)
from legonet.engine.infer import Predictor
from legonet.engine.layout import WHOLE, Layout
from legonet.engine.learner import Learner
from legonet.engine.model import Model, network_of
from legonet.engine.regions import regions_around
from legonet.engine.transfer import inherit, reuse_first

log = logging.getLogger(__name__)
_SLIPS = 1.5  # training regions are wider than found ones, which are never quite centred
_FALSE_FIND_CASES = 24  # training cases on which the coarse pass is tried
_VALIDATION_BATCHES = 8


@dataclass
class Trained:
    """One fold's networks, as far as they have come."""

    fold: TrainingFold
    member: Member
    networks: list[nn.Module] = field(default_factory=list)
    curve: list[dict[str, Any]] = field(default_factory=list)
    preview: NDArray[Any] | None = None  # after pretraining, whose throwaway head is not saved


@dataclass(kw_only=True)
class Training:
    plan: Plan
    labels: Mapping[int, str]
    parent: Model | None
    first: Model | None  # a finished run that stands in for the stage that trains `first`
    checkpoints: Path
    shelf: Shelf
    device: torch.device
    clock: Clock
    _items: dict[tuple[int, int, str], Item] = field(default_factory=dict)
    _share_left: float = 1.0

    def predictor(self, members: Sequence[Trained]) -> Predictor:
        return Predictor(
            self.plan.passes,
            [one.member for one in members],
            [one.networks for one in members],
            self.labels,
            device=self.device,
            precision=self.plan.precision,
        )

    def run(self, folds: Sequence[TrainingFold]) -> list[Trained]:
        members, together = [self._start(fold) for fold in folds], self.plan.side_by_side
        self._state_cache_size({id(one): one for fold in folds for one in fold.examples}.values())
        with progress("Training", 1) as advance:
            for first in range(0, len(members), together):
                group = members[first : first + together]
                for index in range(len(self.plan.passes)):
                    self._train_pass(group, index, len(group) / len(members), advance)
        ranks.wait_for_all()
        return members

    def _start(self, fold: TrainingFold) -> Trained:
        gaps = (
            choose_cleanup([one.structures for one in [*fold.examples, *fold.inner]])
            if self.plan.cleanup
            else {}
        )
        intensities = fit_channels(self.plan.passes[-1], fold.examples)
        return Trained(fold, Member(name=fold.name, intensities=intensities, main_part_gap_mm=gaps))

    def _state_cache_size(self, examples: Iterable[Example]) -> None:
        spec = self.plan.passes[0]
        voxels = sum(prod(Layout(one.scan.grid, spec.grid).grid.shape) for one in examples)
        if (excess := voxels * (4 * len(spec.normalise) + 1) - self.shelf.room_bytes) > 0:
            log.info(
                f"About {excess / 1e9:.2g} GB of resampled scans will stream from disk until the run ends."
            )

    def _regions(self, trained: Trained, examples: Sequence[Example]) -> Iterator[tuple[Example, Box]]:
        """Where the fine pass learns: around the labels, and wherever else the coarse pass would send it."""
        coarse, fine = self.plan.passes
        finder = self.predictor([trained])
        for number, example in enumerate(examples):
            assert example.mask
            grid, mask = example.scan.grid, example.mask.data
            for box in regions_around(mask, grid, grid, _SLIPS * coarse.margin_mm, fine):
                yield example, box
            if number < _FALSE_FIND_CASES:
                false_finds = [
                    box for box in finder.locate(example.scan, example.samples) if not mask[box].any()
                ]
                yield from ((example, box) for box in false_finds[:1])

    def _items_for(self, trained: Trained, examples: Sequence[Example], index: int) -> list[Item]:
        spec, labels = self.plan.passes[index], sorted(self.labels)

        def item(region: tuple[Example, Box]) -> Item:
            key = index, id(region[0]), repr(region[1])
            if key not in self._items:
                self._items[key] = make_item(region[0], spec, labels, self.shelf, region[1])
            return self._items[key]

        regions = self._regions(trained, examples) if index else ((one, WHOLE) for one in examples)
        return list(in_threads(item, regions))

    def _new_network(self, fold: str, index: int) -> nn.Module:
        spec = self.plan.passes[index]
        torch.default_generator.manual_seed(derive_seed(self.plan.seed, fold, index))
        network = network_of(spec, len(self.labels))
        if self.parent:
            inherit(network, spec, self.labels, self.parent)
        if self.first:
            reuse_first(network, fold, self.first)
        return network

    def _span(self, spec: Pass, share: float, group_share: float, items: Sequence[Item]) -> Span:
        plan, each_epoch = self.plan, epoch_steps(spec, [item.image.shape[1] for item in items])
        if plan.budget_s:
            left_s = plan.budget_s - plan.finishing_s - self.clock.spent_s
            return Span(seconds=left_s * share * group_share / self._share_left, epoch_steps=each_epoch)
        steps = max(1, round(share * (plan.steps or (plan.epochs or 0) * each_epoch)))
        return Span(steps=steps, epoch_steps=each_epoch, checkpoint_each_epoch=bool(plan.epochs))

    def _learner(self, trained: Trained, items: Sequence[Item], index: int, stage: int) -> Learner:
        spec, member = self.plan.passes[index], trained.member
        learner = make_learner(
            member.name,
            trained.networks[index],
            items,
            member.intensities,
            spec,
            stage=stage,
            precision=self.plan.precision,
            device=self.device,
            seed=derive_seed(self.plan.seed, member.name, index, stage) + (ranks.own() << 32),
        )
        learner.shares_gradients = ranks.count() > 1
        # Only a stage that trains for the final output can be judged by it.
        if trained.fold.inner and not spec.stages[stage].on:
            learner.validate = partial(
                self._inner_dice if self.labels else self._inner_loss, trained, learner
            )
        return learner

    def _inner_dice(self, trained: Trained, learner: Learner) -> float:
        predictor, scores = self.predictor([trained]), []
        for example in trained.fold.inner:
            assert example.mask
            found = predictor.predict(example.scan).mask.data
            scores += [dice(found == label, example.mask.data == label) for label in example.structures]
        return float(np.mean(scores)) if scores else 0.0

    @torch.no_grad()
    def _inner_loss(self, trained: Trained, learner: Learner) -> float:
        spec, items = self.plan.passes[0], self._items_for(trained, trained.fold.inner, 0)
        sampler = make_sampler(items, trained.member.intensities, replace(spec, augments=(Augment(),)), 0, 0)
        learner.network.eval()
        with torch.random.fork_rng(devices=[self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(0)  # the same corruption every time
            steps = range(min(len(items), _VALIDATION_BATCHES))
            return -sum(float(learner.loss(learner.batch(sampler, step))) for step in steps)

    def _train_pass(self, group: Sequence[Trained], index: int, group_share: float, advance: Advance) -> None:
        spec = self.plan.passes[index]
        for trained in group:
            trained.networks.append(self._new_network(trained.member.name, index))
        items = [self._items_for(trained, trained.fold.examples, index) for trained in group]
        for stage_index, stage in enumerate(spec.stages):
            share = spec.share * stage.share
            span = ranks.of_first(self._span(spec, share, group_share, items[0]))
            self._share_left -= share * group_share
            if self.first and stage.on == "first":
                self.clock.charge(span.seconds or 0)  # A shared stage is charged to each method that uses it.
                advance(share * group_share)
                continue
            learners = [
                self._learner(one, own, index, stage_index) for one, own in zip(group, items, strict=True)
            ]
            standing = fit(
                learners,
                span,
                spec.optimiser,
                checkpoint=self.checkpoints
                / f"{derive_seed(*(one.member.name for one in group))}-{index}-{stage_index}.safetensors",
                device=self.device,
                clock=self.clock,
                advance=partial(_scaled, advance, share * group_share),
            )
            for trained, learner in zip(group, learners, strict=True):
                learner.validate = None  # It refers to the learner, and would keep its GPU memory.
                trained.preview = learner.preview(self.plan.task) if self.plan.task else None
                name, stage_name = trained.member.name, "locate" if spec.locates else stage.name
                steps = trained.member.steps + (
                    0 if spec.locates else standing.stopped.get(name, standing.step)
                )
                best_epoch = standing.best[name][1] if name in standing.best else None
                trained.member = replace(trained.member, steps=steps, best_epoch=best_epoch)
                trained.curve += [
                    {**point, "stage": stage_name} for point in standing.curve if point["fold"] == name
                ]
            del learners, learner


def _scaled(advance: Advance, factor: float, amount: float = 1) -> None:
    advance(factor * amount)
