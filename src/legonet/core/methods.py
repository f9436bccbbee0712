"""What a method is: a network, its sizes, and the stages in which it is trained."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

Options = Mapping[str, Any]  # JSON values only, since they are stored in the model's card

# Stands for the segmentation loss of whichever recipe is in use.
SEGMENT = "segment"


@dataclass(frozen=True, kw_only=True)
class Stage:
    """One run of the training loop."""

    name: str = "train"
    objectives: Mapping[str, float] = field(default_factory=lambda: {SEGMENT: 1.0})  # name -> weight
    on: str = ""  # the submodule that the objectives call; by default the whole network
    trains: tuple[str, ...] = ("",)  # the submodules that learn; the rest are frozen, in eval mode
    share: float = 1.0  # of the time or steps
    rate_factor: float = 1.0  # times the recipe's learning rate
    paper_options: Options = field(default_factory=dict)  # of this stage, under the paper's recipe


@dataclass(frozen=True, kw_only=True)
class Method:
    """A catalog entry. It names its builder, so that listing methods imports no torch."""

    name: str
    source: str  # the paper or library that it comes from, in a few words
    # "module:function" or the function: `build(in_channels, classes, **options)` -> a module from images to
    # logits, (N, C, H, W) in 2D and (N, C, D, H, W) in 3D. It is also given `dims=` if `dims` is None, and
    # `patch=` (two or three sizes) if `fixed_size`.
    build: str | Callable[..., Any]
    dims: int | None  # None where the planner or the option `dims` chooses
    options: Options = field(default_factory=dict)  # every option, at the paper's size
    # Options from small to large. If the user states none of them, the planner picks what the budget affords.
    sizes: tuple[Options, ...] = ()
    divisor: int | Callable[[Options], int] = 16  # of each side of the input
    fixed_size: bool = False  # the weights fit one input size only
    local: bool = False  # each output depends on nearby voxels only, so tiles may far exceed the patch
    stages: tuple[Stage, ...] = (Stage(),)
    paper: str = "legonet"  # whose training `--recipe paper` follows: "legonet" or "airway"
    paper_options: Options = field(default_factory=dict)  # recipe options that differ for it, such as `size`
    extra: str | None = None  # the optional dependency that it needs

    @property
    def takes_copies(self) -> bool:
        """Each copy learns in a stage of its own, so the method can have no stages itself."""
        return self.stages == (Stage(),)

    def divisor_for(self, options: Options) -> int:
        return self.divisor(options) if callable(self.divisor) else self.divisor
