"""LegoNet, its blocks and its pretraining, and the baselines of its paper."""

import re
from typing import Any

from legonet.core.errors import InputError
from legonet.core.methods import Method

V1, V2, V3 = ("ux", "se") * 2, ("swin", "se") * 2, ("swin", "ux") * 2
MOST_BLOCKS = 7  # An eighth level would need inputs of 512 voxels a side.

_PAPER = "LegoNet (Sobirov et al., 2023)"
_PAPER_SIZE = {"width": 24, "bottom": 4, "stem_kernel": 7, "window": 7, "ux_kernel": 7}
_LIGHT = {"bottom": 2, "stem_kernel": 3, "window": 4, "ux_kernel": 5}


def block_list(blocks: Any) -> list[str]:
    """The names in a list, or in text such as "swin,se"."""
    names = re.findall(r"[^,\s]+", blocks) if isinstance(blocks, str) else blocks
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f"The blocks must be names, not {blocks!r}. Try --blocks {','.join(V2)}.")
    if not 1 <= len(names) <= MOST_BLOCKS:
        raise InputError(
            f"LegoNet takes 1 to {MOST_BLOCKS} blocks, each of which halves the image, and {len(names)} were "
            f"given. Try --blocks {','.join(V2)}."
        )
    return list(names)


def _lego(name: str, blocks: tuple[str, ...], source: str, **fields: Any) -> Method:
    return Method(
        name=name,
        source=source,
        build="legonet.nn.nets.lego:LegoNet",
        options={"blocks": list(blocks), **_PAPER_SIZE},
        divisor=lambda options: 2 ** len(block_list(options.get("blocks", blocks))),
        **fields,
    )


def _baseline(name: str, source: str, build: str, options: dict[str, int], **fields: Any) -> Method:
    return Method(
        name=name, source=source, build=f"legonet.nn.nets.{build}", dims=3, options=options, **fields
    )


METHODS = (
    _lego("legonet-v1", V1, f"{_PAPER}: UX and SE blocks", dims=3),
    _lego("legonet-v2", V2, f"{_PAPER}: Swin and SE blocks", dims=3),
    _lego("legonet-v3", V3, f"{_PAPER}: Swin and UX blocks", dims=3),
    _lego(
        "lego",
        V2,
        "LegoNet with the blocks of your choice",
        dims=None,
        sizes=(
            {**_LIGHT, "width": 8},
            {**_LIGHT, "width": 16},
            {**_LIGHT, "width": 24},
            {**_PAPER_SIZE, "bottom": 2},
            _PAPER_SIZE,
        ),
    ),
    _baseline(
        "segresnet", "SegResNet, from MONAI", "monai_nets:segresnet", {"width": 16}, divisor=8, extra="monai"
    ),
    _baseline(
        "unetr", "UNETR, from MONAI", "monai_nets:unetr", {"width": 16}, fixed_size=True, extra="monai"
    ),
    _baseline(
        "swin-unetr",
        "Swin UNETR, from MONAI",
        "monai_nets:swin_unetr",
        {"width": 48},
        divisor=32,
        extra="monai",
    ),
    _baseline(
        "uxnet", "3D UX-Net, a baseline of the LegoNet paper", "uxnet:UXNet", {"width": 48, "bottom": 2}
    ),
    _baseline(
        "unest",
        "UNesT, a baseline of the LegoNet paper",
        "unest:UNesT",
        {"width": 32},
        divisor=32,
        fixed_size=True,
    ),
)
BLOCKS = {
    "se": "legonet.nn.blocks.se:SELevel",
    "swin": "legonet.nn.blocks.swin:SwinLevel",
    "ux": "legonet.nn.blocks.ux:UXLevel",
}
OBJECTIVES = {
    "shuffle-inpaint": "legonet.nn.objectives.shuffle:ShuffleInpaint",
    "shuffle": "legonet.nn.objectives.shuffle:Shuffle",
    "mask-inpaint": "legonet.nn.objectives.shuffle:MaskInpaint",
}
