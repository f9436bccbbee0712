"""The two papers' own recipes. docs/papers.md says which values are our choices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from legonet.core.errors import InputError
from legonet.core.image import dice
from legonet.core.methods import Options
from legonet.core.specs import Augment, Optimiser, Pass, Reason, WorkingGrid
from legonet.engine.intensity import NORMALISATIONS
from legonet.engine.layout import Layout
from legonet.engine.plan.cohort import AXIS_NAMES, Cohort
from legonet.engine.plan.design import Design, stages_for, switched
from legonet.engine.plan.geometry import three_sides, times
from legonet.engine.plan.request import Request
from legonet.engine.resize import resize_classes

SIDE_STEP = 16
_FULL_AUGMENT = Augment(
    warp_chance=1, each_chance=0.5, rotate_deg=15, shift=0.1, noise=0.05, elastic_voxels=4
)
_LEVEL_OF = {"translate": 1, "rotate": 1, "flip": 1, "noise": 2, "elastic": 3}
_DEFAULTS: dict[str, Options] = {
    "legonet": {"size": 96, "augment": 0, "normalise": "clip-1024", "patience": 25},
    "airway": {"augment": 3, "normalise": "clip99"},
}
_ROUND_TRIPS = 5


@dataclass(frozen=True)
class PaperRecipe:
    request: Request
    cohort: Cohort

    @property
    def _settings(self) -> Options:
        method = self.request.method
        return {**_DEFAULTS[method.paper], **method.paper_options, **self.request.settings}

    def _grid(self, dims: int) -> WorkingGrid:
        if self.request.method.paper == "legonet":
            side = three_sides(self._settings["size"])
            return WorkingGrid(spacing_mm=(1, 1, 1), shape=(side[0] or side[1], *side[1:]), smooth=False)
        grid = WorkingGrid(world_axes=self.cohort.slice_order, follow_slices=True, smooth=False)
        _, rows, columns = np.median([layout.oriented.shape for layout in self.cohort.layouts(grid)], axis=0)
        depth, *plane = three_sides(self._settings.get("size", (320, 288) if rows >= columns else (288, 320)))
        return replace(grid, shape=(None if dims == 2 else depth or 32, *plane))

    def _patch(self, grid: WorkingGrid, dims: int, divisor: int) -> tuple[int, ...]:
        stated = [side for side in grid.shape if side]
        if any(side % SIDE_STEP for side in stated) or max(stated) < 2 * SIDE_STEP:
            works = "x".join(str(max(round(side / SIDE_STEP), 2) * SIDE_STEP) for side in stated)
            raise InputError(
                f"The size {times(stated)} is impossible: sides are multiples of {SIDE_STEP}, from "
                f"{2 * SIDE_STEP}. Try --option size={works}."
            )
        # A network that halves its input more often gets it padded. In 2D a batch is one scan's slices.
        depth, *plane = (ceil((side or 0) / divisor) * divisor for side in grid.shape)
        slices = ceil(np.median([layout.grid.shape[0] for layout in self.cohort.layouts(grid)]))
        return (slices if dims == 2 else depth, *(max(side, 2 * divisor) for side in plane))

    def _augment(self, grid: WorkingGrid, stage_options: Options) -> Augment:
        settings = {**self._settings, **stage_options, **self.request.settings}
        switches = {
            name: settings.get(name, settings["augment"] >= level) for name, level in _LEVEL_OF.items()
        }
        # One axis within the slice, and left-right only where no label has a side.
        allowed = [
            axis for axis in grid.world_axes[1:] if axis or axis not in self.cohort.reasons_not_to_flip
        ]
        augment = replace(_FULL_AUGMENT, flips=(allowed[-1],) if switches["flip"] else ())
        return switched(augment, switches, on=_FULL_AUGMENT)

    def _optimiser(self, augmented: bool) -> Optimiser:
        task, patience = self.request.task, self._settings.get("patience")
        if self.request.method.paper == "legonet":
            epochs, patience = (300, None) if task else (100, patience)
            return Optimiser(
                name="adamw",
                rate=1e-3,
                weight_decay=1e-5,
                schedule="cosine-restarts",
                epochs=epochs,
                patience=patience,
            )
        epochs = 240 if augmented else 120
        # The autoencoder runs to the end, and keeps its best epoch.
        patience = patience or (epochs if task == "reconstruct" else None)
        return Optimiser(name="adam", rate=1e-3, schedule="polynomial", epochs=epochs, patience=patience)

    def _normalise(self) -> tuple[str, ...]:
        kind = self._settings["normalise"]
        needs_ct = kind == "clip-1024" and "normalise" not in self.request.settings
        return tuple("scan-zscore" if needs_ct and one != "CT" else kind for one in self.cohort.modalities)

    def designs(self) -> Iterator[Design]:
        request, method, settings = self.request, self.request.method, self._settings
        inherited = request.parent and request.parent.plan.passes[-1]
        dims = inherited.dims if inherited else settings.get("dims", method.dims or 3)
        options = {**method.options, **(inherited.options if inherited else {}), **request.options}
        grid = self._grid(dims)
        patch = self._patch(grid, dims, method.divisor_for(options))
        stages = stages_for(request, "dice-focal" if method.paper == "legonet" else "dice")
        augments = tuple(self._augment(grid, stage.paper_options) for stage in stages)
        small = method.paper == "legonet" and dims == 3 and max(patch) <= 96
        spec = Pass(
            network=method.name,
            options=options,
            dims=dims,
            grid=grid,
            patch=patch,
            batch=settings.get("batch", 2 if small else 1),
            normalise=self._normalise(),
            stages=tuple(replace(stage, share=1 / len(stages)) for stage in stages),
            augments=augments,
            optimiser=self._optimiser(
                bool(augments[0].warp_chance or augments[0].flips or augments[0].noise)
            ),
        )
        yield Design(passes=(spec,), reasons=())

    def _round_trip_dice(self, grid: WorkingGrid) -> float:
        """What is left of a training mask after resizing and back: about the best that a model can do."""
        scores = []
        for example in [example for example in self.cohort.examples if example.structures][:_ROUND_TRIPS]:
            assert example.mask
            layout = Layout(example.mask.grid, grid)
            inside = (layout.view(example.mask.data) != 0).astype(np.uint8)
            back = resize_classes(resize_classes(inside, layout.to_working(mask=True)), layout.to_scan())
            scores.append(dice(back, inside))
        return float(np.mean(scores))

    def finish(self, design: Design, steps: float, epochs: float) -> Design:
        (spec,), paper = design.passes, f"the {self.request.method.paper.replace('legonet', 'LegoNet')} paper"
        optimiser, augment = spec.optimiser, spec.augments[0]
        used = {
            "translation": augment.shift,
            "rotation": augment.rotate_deg,
            **{f"{AXIS_NAMES[axis]} flips": True for axis in augment.flips},
            "noise": augment.noise,
            "elastic warps": augment.elastic_voxels,
        }
        size = times([side for side in spec.grid.shape if side])
        ceiling = (
            f"; a mask resized and back keeps Dice {self._round_trip_dice(spec.grid):.2f}"
            if self.cohort.labels
            else ""
        )
        rows = [
            ("Size", f"whole scans resized to {size}", paper + ceiling),
            *(
                (
                    "Intensities",
                    NORMALISATIONS[kind],
                    paper if kind == self._settings["normalise"] else "not CT",
                )
                for kind in spec.normalise
            ),
            ("Augmentation", ", ".join(name for name, on in used.items() if on) or "none", paper),
            ("Optimiser", f"{optimiser.name} at {optimiser.rate:g}, {optimiser.schedule}", paper),
        ]
        if round(each := epochs / len(spec.stages)) != optimiser.epochs:
            value = f"the paper's {optimiser.epochs} epochs fitted into {each:.3g}"
            rows.append(("Schedule", value, "compressed or stretched to the length that you asked for"))
        if optimiser.patience:
            rows.append(
                ("Early stopping", f"patience {optimiser.patience}", "on an inner split of training patients")
            )
        return replace(design, reasons=tuple(Reason(setting=a, value=b, why=c) for a, b, c in rows))
