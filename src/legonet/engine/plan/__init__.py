"""The planner: cases, a request and a short timed trial in; a plan with its reasons out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil

import numpy as np

from legonet.core.durations import spell_duration
from legonet.core.errors import InputError
from legonet.core.image import Grid
from legonet.core.specs import Pass, Plan, Reason
from legonet.engine.cache import Shelf
from legonet.engine.device import describe, faster_precision, free_bytes, native_precision
from legonet.engine.folds import epoch_steps
from legonet.engine.layout import Layout
from legonet.engine.plan.auto import AutoRecipe
from legonet.engine.plan.averaging import copies_that_pay, steps_for_all_copies
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.cost import Pace, count, require_memory, time_trial, training_bytes
from legonet.engine.plan.design import Design, Recipe
from legonet.engine.plan.paper import PaperRecipe
from legonet.engine.plan.request import Request
from legonet.engine.tiles import voxels_computed
from legonet.nn.cost import Cost

log = logging.getLogger(__name__)
_FEWEST_STEPS = {"auto": 30, "paper": 3}
_REPORT_S = 1.4
_SCORING_READS = 2.5  # resampling, scoring and writing a case, in units of the time that it took to read
_LARGEST_UNTIMED_GMACS = 20  # on a CPU, when no budget says how long is too long


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What the budget has to cover beside the steps."""

    folds: int
    training_share: float  # of the cohort, in one fold
    to_predict: Sequence[Grid]  # once for each network that predicts it
    reading_s: float  # for one case
    spent_s: float


def _steps_worth_taking(cost: Cost) -> float:
    """A costlier step pays only if there is time for this many: a rule of thumb from runs on two cores."""
    return float(np.clip(250 * (cost.macs / 4e9) ** 2, 250, 6000))


@dataclass(frozen=True)
class _Candidate:
    design: Design
    planner: "_Planner"

    @cached_property
    def cost(self) -> Cost:
        return count(self.design.passes[-1], len(self.planner.cohort.labels))

    @cached_property
    def pace(self) -> Pace:
        planner, labels = self.planner, sorted(self.planner.cohort.labels)
        spec, example = self.design.passes[-1], planner.cohort.examples[0]
        example = example if labels else replace(example, mask=None)
        return time_trial(spec, example, labels, planner.shelf, planner.precision, planner.request.device)

    @cached_property
    def epoch_steps(self) -> int:
        spec, planner = self.design.passes[-1], self.planner
        slices = [layout.grid.shape[0] for layout in planner.cohort.layouts(spec.grid)]
        return ceil(epoch_steps(spec, slices) * planner.load.training_share)

    def predicting_s(self, passes: Sequence[Pass]) -> float:
        load = self.planner.load
        voxels = sum(
            voxels_computed(Layout(grid, passes[0].grid).grid.shape, passes[0]) for grid in load.to_predict
        )
        if passes[0].locates:
            voxels += len(load.to_predict) * voxels_computed(self.design.shape, passes[-1])
        return voxels * self.pace.voxel_s

    def finishing_s(self, passes: Sequence[Pass]) -> float:
        load = self.planner.load
        return self.predicting_s(passes) + len(load.to_predict) * _SCORING_READS * load.reading_s + _REPORT_S

    def overhead_s(self, passes: Sequence[Pass]) -> float:
        load = self.planner.load
        return (
            load.spent_s + len(self.planner.cohort.examples) * load.reading_s / 2 + self.finishing_s(passes)
        )

    def require_time_for(self, passes: Sequence[Pass]) -> None:
        request, last = self.planner.request, passes[-1]
        if request.budget_s:
            steps = _FEWEST_STEPS[request.recipe] * last.copies * self.planner.load.folds / last.share
            if (needed_s := self.overhead_s(passes) + steps * self.pace.step_s) > request.budget_s:
                raise too_short(request.budget_s, needed_s)

    @cached_property
    def steps(self) -> float:
        """For each fold, in the last pass."""
        request, spec = self.planner.request, self.design.passes[-1]
        if request.budget_s:
            left_s = request.budget_s - self.overhead_s(self.design.passes)
            return left_s * spec.share / self.planner.load.folds / self.pace.step_s
        epochs = request.epochs or (spec.optimiser.epochs or 0) * len(spec.stages)
        return (request.steps or epochs * self.epoch_steps) * spec.share

    @property
    def epochs(self) -> float:
        return self.steps / self.epoch_steps

    def beats(self, smaller: "_Candidate") -> bool:
        planner, wanted = self.planner, max(self.design.steps_wanted, _steps_worth_taking(self.cost))
        request = planner.request
        may_copy = self.design.after_copies and request.copies != 1
        if may_copy and copies_that_pay(smaller.design, smaller.steps, smaller.epochs) > 1:
            wanted = steps_for_all_copies(wanted, self.epoch_steps)
        if training_bytes(self.cost, planner.precision) > free_bytes(request.device) / 2:
            return False
        if not request.budget_s:
            too_slow = request.device.type == "cpu" and self.cost.macs > _LARGEST_UNTIMED_GMACS * 1e9
            return self.steps >= wanted and not too_slow
        # Time grows at least as the root of the arithmetic, which spares most trials.
        at_best = smaller.steps * (smaller.cost.macs / self.cost.macs) ** 0.5
        return at_best >= wanted and self.steps >= wanted


@dataclass(frozen=True)
class _Planner:
    request: Request
    cohort: Cohort
    load: Workload
    shelf: Shelf

    @cached_property
    def precision(self) -> str:
        choose = faster_precision if self.request.budget_s else native_precision
        return str(self.request.settings.get("precision") or choose(self.request.device))

    def choose(self) -> tuple[_Candidate, Design]:
        """The best candidate, and its design as the recipe finishes it."""
        recipe = recipe_for(self.request, self.cohort)
        candidates = (_Candidate(design, self) for design in recipe.designs())
        best = next(candidates)
        require_memory(best.design.passes[-1], best.cost, self.precision, self.request.device)
        best.require_time_for(best.design.passes)
        for candidate in candidates:
            if not candidate.beats(best):
                break
            best = candidate
        design = recipe.finish(best.design, best.steps, best.epochs)
        best.require_time_for(design.passes)
        return best, design

    def reasons(self, chosen: _Candidate) -> tuple[Reason, ...]:
        request, spec = self.request, chosen.design.passes[-1]
        options = spec.spelt_options
        network = f"{spec.network}, {options}, {chosen.cost.parameters:,} parameters"
        why_size = f"the largest that pays in about {chosen.steps:,.0f} steps"
        if request.parent or request.options or not request.method.sizes or request.recipe == "paper":
            why_size = "that of --init" if request.parent else request.method.source
        why_precision = (
            "the faster on this device" if request.budget_s else "the one that this device is built for"
        )
        why_precision = "as you asked" if "precision" in request.settings else why_precision
        return (
            Reason(setting="Network", value=network, why=why_size),
            Reason(
                setting="Precision",
                value=f"{self.precision} on {describe(request.device)}",
                why=why_precision,
            ),
        )


def too_short(budget_s: float, needed_s: float) -> InputError:
    least = spell_duration(ceil(needed_s * 1.2 + 1))
    return InputError(
        f"A budget of {spell_duration(budget_s)} is too short to read these scans, learn anything and score "
        f"the result on this machine. The least that will do is about --budget {least}."
    )


def recipe_for(request: Request, cohort: Cohort) -> Recipe:
    return AutoRecipe(request, cohort) if request.recipe == "auto" else PaperRecipe(request, cohort)


def computing_seconds(request: Request, cohort: Cohort, load: Workload, shelf: Shelf) -> float:
    """The time of the steps and predictions of a request that has no budget, from a few timed steps."""
    chosen, design = _Planner(request, cohort, load, shelf).choose()
    steps = chosen.steps / design.passes[-1].share * load.folds
    return steps * chosen.pace.step_s + chosen.predicting_s(design.passes)


def make_plan(request: Request, cohort: Cohort, load: Workload, shelf: Shelf) -> Plan:
    planner = _Planner(request, cohort, load, shelf)
    chosen, design = planner.choose()
    epochs = request.epochs
    if not (request.budget_s or request.steps or epochs):
        epochs = round(chosen.epochs)
        duration = spell_duration(chosen.steps * chosen.pace.step_s * load.folds)
        log.info(
            f"The paper's {epochs} epochs will take up to about {duration} here. --budget compresses them."
        )
    fitting = int(0.6 * free_bytes(request.device) // training_bytes(chosen.cost, planner.precision))
    return Plan(
        method=request.method.name,
        recipe=request.recipe,
        task=request.task,
        passes=design.passes,
        precision=planner.precision,
        device=describe(request.device),
        seed=request.seed,
        cleanup=request.settings.get("cleanup", request.recipe == "auto"),
        budget_s=request.budget_s,
        steps=request.steps,
        epochs=epochs,
        finishing_s=round(chosen.finishing_s(design.passes), 2) if request.budget_s else 0,
        side_by_side=int(np.clip(fitting, 1, load.folds)) if request.device.type == "cuda" else 1,
        reasons=design.reasons + planner.reasons(chosen),
    )
