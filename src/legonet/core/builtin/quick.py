"""The default method."""

from legonet.core.methods import Method

METHODS = (
    Method(
        name="quick-unet",
        source="legonet's residual U-Net, which `auto` sizes to the budget",
        build="legonet.nn.nets.quick:QuickUNet",
        dims=None,
        local=True,
        options={"width": 16, "levels": 4},
        sizes=({"width": 8}, {"width": 16}, {"width": 24}, {"width": 32}),
        divisor=lambda options: 2 ** (options["levels"] - 1),
    ),
)
OBJECTIVES = {
    "dice-ce": "legonet.nn.objectives.segmentation:DiceCrossEntropy",
    "dice-focal": "legonet.nn.objectives.segmentation:DiceFocal",
    "dice": "legonet.nn.objectives.segmentation:PooledDice",
}
