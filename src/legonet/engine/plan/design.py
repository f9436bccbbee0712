"""What the recipes have in common."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

from legonet.core.methods import SEGMENT, Options, Stage
from legonet.core.specs import Augment, Pass, Reason
from legonet.engine.plan.request import Request

_SWITCHED_FIELDS = {
    "translate": ("shift",),
    "rotate": ("rotate_deg", "tilt_deg"),
    "noise": ("noise",),
    "elastic": ("elastic_voxels",),
}
_JOINT_ALPHA = 10  # the airway paper's Dice and reconstruction terms start equal here


@dataclass(frozen=True, kw_only=True)
class Design:
    passes: tuple[Pass, ...]
    reasons: tuple[Reason, ...]
    shape: tuple[int, ...] = ()  # of the usual scan or located region, on the last pass's grid
    steps_wanted: int = 0  # it is better than the design before it only with so many
    after_copies: bool = False  # more copies of the design before it are the better buy


class Recipe(Protocol):
    def designs(self) -> Iterator[Design]:
        """The designs to choose from, cheapest first."""

    def finish(self, design: Design, steps: float, epochs: float) -> Design:
        """Settle whatever depends on the length of the run."""


def stages_for(request: Request, segmentation_loss: str) -> tuple[Stage, ...]:
    if request.task:
        return (Stage(name="pretrain", objectives={request.task: 1.0}),)
    reconstructed = request.parent and request.parent.plan.task == "reconstruct"
    alpha = request.settings.get("alpha", _JOINT_ALPHA if reconstructed else 0)
    stages = []
    for stage in request.method.stages:
        objectives = {
            segmentation_loss if name == SEGMENT else name: w for name, w in stage.objectives.items()
        }
        stages.append(replace(stage, objectives=objectives | ({"reconstruct": alpha} if alpha else {})))
    return tuple(stages)


def switched(augment: Augment, settings: Options, *, on: Augment) -> Augment:
    """Turn single transforms off, or on at the strength that they have in `on`."""
    changes: dict[str, Any] = {
        field: (getattr(augment, field) or getattr(on, field)) if settings[switch] else 0.0
        for switch, fields in _SWITCHED_FIELDS.items()
        if switch in settings
        for field in fields
    }
    augment = replace(augment, **changes)
    warps = augment.rotate_deg or augment.zoom or augment.elastic_voxels
    return replace(augment, warp_chance=(augment.warp_chance or on.warp_chance) if warps else 0.0)
