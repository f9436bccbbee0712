"""The default recipe: designs from small to large, of which the budget picks one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from legonet.core import catalog
from legonet.core.methods import Options
from legonet.core.specs import Augment, Optimiser, Pass, Reason
from legonet.engine.intensity import NORMALISATIONS
from legonet.engine.plan.averaging import copies_that_pay, why_averaged, with_copies, with_views
from legonet.engine.plan.cohort import AXIS_NAMES, Cohort
from legonet.engine.plan.design import Design, stages_for, switched
from legonet.engine.plan.geometry import (
    LOCATE_MARGIN_VOXELS,
    Geometry,
    choose_geometry,
    choose_levels,
    choose_patch,
    coarse_geometry,
    times,
)
from legonet.engine.plan.request import Request

_OPTIMISER = Optimiser(name="muon", rate=0.02, weight_decay=0.03, schedule="linear")
_FINE_TUNING_RATE = 0.5  # from a trained model; a pretrained one has yet to learn any label
_NORMALISE = {"CT": "ct", "PET": "pet"}
_SMALL_SCALE, _LARGE_SCALES, _STEPS_FOR_LARGE_SCALES = 0.5, (2, 4, 8), 6000
_SIZES_BEFORE_COPIES = 2
_COARSE_SHARE = 0.3
# A region that is resized by an odd number of voxels has its middle, where the structure lies, halfway
# between two of them. That halves a thin vessel, while a network soon learns a difference in size.
_REGION_SPACING_TOLERANCE = 0.15
_NEAR_LABELS = 0.75
_SETTLE_NORMS_FROM = 0.8
# The epochs and steps from which the second and third levels of augmentation pay.
_LENGTH_FOR_LEVEL = ((30, 400), (60, 1000))
_LEVELS = (
    Augment(),
    Augment(warp_chance=0.4, rotate_deg=12, zoom=0.12, shift=0.06, gamma=0.25, contrast=0.15, noise=0.1),
    Augment(warp_chance=0.5, rotate_deg=18, zoom=0.2, shift=0.08, gamma=0.35, contrast=0.22, noise=0.15),
    Augment(
        warp_chance=0.6,
        rotate_deg=25,
        zoom=0.25,
        shift=0.1,
        elastic_voxels=1.5,
        gamma=0.4,
        contrast=0.25,
        noise=0.2,
    ),
)


def _earned_level(steps: float, epochs: float) -> int:
    return 1 + sum(epochs >= least[0] and steps >= least[1] for least in _LENGTH_FOR_LEVEL)


@dataclass(frozen=True)
class AutoRecipe:
    request: Request
    cohort: Cohort

    def designs(self) -> Iterator[Design]:
        """Wider networks first, then larger patches and batches."""
        request = self.request
        stated = request.parent or any(
            name in request.options for size in request.method.sizes for name in size
        )
        sizes = ({},) if stated or not request.method.sizes else request.method.sizes
        if request.budget_s and request.method.name != catalog.DEFAULT_METHOD:
            # A costly network needs steps more than context. Slices have no context to spare.
            small = self._design(sizes[0], _SMALL_SCALE)
            if small.passes[-1].dims == 3:
                yield small
        for number, size in enumerate(sizes):
            design = self._design(size, 1)
            # In 2D a width has a third of the weights, and is not enough so soon.
            yield replace(design, after_copies=number >= _SIZES_BEFORE_COPIES and design.passes[-1].dims == 3)
        for scale in _LARGE_SCALES:
            design = self._design(sizes[-1], scale)
            yield replace(design, steps_wanted=_STEPS_FOR_LARGE_SCALES, after_copies=True)

    def _design(self, size: Options, scale: float) -> Design:
        request, inherited = self.request, self.request.parent and self.request.parent.plan.passes[-1]
        dims = inherited.dims if inherited else request.settings.get("dims", request.method.dims)
        fine = choose_geometry(self.cohort, dims, request.settings, scale)
        may_locate = self.cohort.labels and len(request.method.stages) == 1
        coarse = coarse_geometry(fine, request.settings.get("locate"), scale) if may_locate else None
        passes, reasons = [], list(fine.reasons)
        if coarse:
            margin_mm = float(LOCATE_MARGIN_VOXELS * coarse.spacing_mm.max())
            passes.append(replace(self._finder(coarse, scale), locates=True, margin_mm=round(margin_mm, 1)))
            grid = replace(fine.grid, spacing_tolerance=_REGION_SPACING_TOLERANCE)
            fine = replace(fine, grid=grid, size_mm=np.minimum(fine.size_mm, fine.extent_mm + 3 * margin_mm))
            reasons += coarse.reasons
        last = replace(self._pass(fine, size, scale), share=1 - _COARSE_SHARE * len(passes))
        whole = (np.array(last.patch) >= 0.95 * fine.size_voxels)[-last.dims :].all()
        why = "it holds the usual scan or region whole" if whole else "the most that keeps steps quick"
        why = "as you asked" if "patch" in request.settings else why
        patch = f"{last.batch} of {times(last.patch[-last.dims :])} voxels"
        reasons.append(Reason(setting="Patches per step", value=patch, why=why))
        for modality, kind in zip(self.cohort.modalities, last.normalise, strict=True):
            reasons.append(
                Reason(setting="Intensities", value=NORMALISATIONS[kind], why=f"read as {modality}")
            )
        shape = tuple(np.ceil(fine.size_voxels).astype(int).tolist())
        return Design(passes=(*passes, last), reasons=tuple(reasons), shape=shape)

    def _normalise(self) -> tuple[str, ...]:
        stated = self.request.settings.get("normalise")
        return tuple(stated or _NORMALISE.get(modality, "scan-zscore") for modality in self.cohort.modalities)

    def _finder(self, geometry: Geometry, scale: float) -> Pass:
        """Finding is easy, and the same for every method: the default network does it."""
        request = replace(self.request, model="auto", options={}, settings={}, parent=None)
        finder = AutoRecipe(request, self.cohort)._pass(geometry, request.method.sizes[0], scale)
        return replace(finder, normalise=self._normalise(), share=_COARSE_SHARE)

    def _pass(self, geometry: Geometry, size: Options, scale: float) -> Pass:
        request, method, parent = self.request, self.request.method, self.request.parent
        options = {**method.options, **size}
        if method.name == catalog.DEFAULT_METHOD:
            options["levels"] = choose_levels(geometry, scale)
        options |= {**(parent.plan.passes[-1].options if parent else {}), **request.options}
        patch, batch = choose_patch(geometry, method.divisor_for(options), request.settings, scale)
        stages = stages_for(request, "dice-ce")
        return Pass(
            network=method.name,
            options=options,
            dims=geometry.dims,
            grid=geometry.grid,
            patch=parent.plan.passes[-1].patch if parent and method.fixed_size else patch,
            batch=batch,
            normalise=self._normalise(),
            stages=stages,
            augments=(self._augment(1, geometry.dims, geometry.grid.follow_slices),) * len(stages),
            optimiser=replace(
                _OPTIMISER, rate=_OPTIMISER.rate * (_FINE_TUNING_RATE if parent and parent.labels else 1)
            ),
            near_labels=_NEAR_LABELS,
        )

    def _augment(self, level: int, dims: int, thick: bool, flips: Sequence[int] = ()) -> Augment:
        augment = replace(_LEVELS[level], flips=tuple(flips))
        if dims == 2 or thick:
            augment = replace(augment, rotate_deg=2.5 * augment.rotate_deg)
        else:
            augment = replace(augment, tilt_deg=augment.rotate_deg)
        if "CT" in self.cohort.modalities:  # Hounsfield units mean the same on every scanner.
            augment = replace(augment, gamma=augment.gamma / 3, contrast=augment.contrast / 2)
        return switched(augment, self.request.settings, on=_LEVELS[-1])

    def finish(self, design: Design, steps: float, epochs: float) -> Design:
        """Set copies and augmentation, now that it is known how often each scan will be seen."""
        settings, last = self.request.settings, design.passes[-1]
        copies = self.request.copies or copies_that_pay(design, steps, epochs)
        long_run, steps, epochs = _earned_level(steps, epochs) > 1, steps / copies, epochs / copies
        level = settings.get("augment", _earned_level(steps, epochs))
        unsafe = self.cohort.reasons_not_to_flip
        safe = [axis for axis in last.grid.world_axes[-last.dims :] if axis not in unsafe]
        flips = safe if settings.get("flip", level == 3) else []
        passes = []
        for spec in (*design.passes[:-1], with_copies(last, copies)):
            augment = self._augment(level, spec.dims, spec.grid.follow_slices, () if spec.locates else flips)
            spec = replace(spec, augments=(augment,) * len(spec.stages))
            if spec.network == catalog.DEFAULT_METHOD:
                spec = replace(spec, optimiser=replace(spec.optimiser, settle_norms_from=_SETTLE_NORMS_FROM))
            passes.append(spec)
        if settings.get("views", True) and not self.request.task:
            passes[-1] = with_views(passes[-1], design.shape, long_run=long_run)
        why_level = (
            "as you asked" if "augment" in settings else f"there is time for about {epochs:.3g} epochs"
        )
        never = [f"never {AXIS_NAMES[axis]}, since {why}" for axis, why in sorted(unsafe.items())]
        why_flips = [] if flips or not safe else ["they pay only in long runs on few scans"]
        reasons = (
            Reason(
                setting="Augmentation", value=("none", "light", "moderate", "strong")[level], why=why_level
            ),
            Reason(
                setting="Flips",
                value=", ".join(AXIS_NAMES[axis] for axis in flips) or "none",
                why="; ".join(why_flips + never) or "no label keeps to one side",
            ),
        )
        return Design(passes=tuple(passes), reasons=design.reasons + reasons + why_averaged(passes[-1]))
