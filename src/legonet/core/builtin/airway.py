"""The methods of the airway paper (Leeraha et al., 2024), and the LegoNet paper's U-Net."""

from functools import partial

from legonet.core.methods import Method, Options, Stage

_airway = partial(Method, paper="airway")
_UNET = {"width": 16, "activation": "gelu", "norm": "group", "skips": "add"}
_FIRST = partial(Stage, name="first", on="first", trains=("first",))


def _crop_stages(paper_options: Options) -> tuple[Stage, ...]:
    second = Stage(name="crop", trains=("second", "head"), share=0.6, paper_options=paper_options)
    return _FIRST(share=0.4), second


_SINGLE_STAGE = (
    Method(
        name="unet",
        source="3D U-Net, as a baseline in the LegoNet paper",
        build="legonet.nn.nets.unet:legonet_baseline",
        dims=3,
        options={"width": 24, "activation": "relu", "norm": "instance", "skips": "concat"},
        divisor=8,
    ),
    _airway(
        name="unet2d",
        source="the airway paper's 2D U-Net",
        build="legonet.nn.nets.unet:unet2d",
        dims=2,
        options=_UNET,
    ),
    _airway(
        name="unet3d",
        source="the airway paper's 3D U-Net",
        build="legonet.nn.nets.unet:unet3d",
        dims=3,
        options=_UNET,
    ),
    _airway(
        name="swinv2-unetr",
        source="the airway paper's Swinv2 UNETR",
        build="legonet.nn.nets.swinv2:Swinv2UNETR",
        dims=2,
        options={"width": 48, "window": 7},
        divisor=32,
        extra="transformers",
    ),
    _airway(
        name="segformer",
        source="SegFormer MiT-b0, as in the airway paper",
        build="legonet.nn.nets.segformer:SegFormer",
        dims=2,
        options={"width": 32},
        divisor=32,
        paper_options={"size": [256, 256]},
        extra="transformers",
    ),
    _airway(
        name="deeplabv3",
        source="DeepLabv3 on MobileNetV3-Large, as in the airway paper",
        build="legonet.nn.nets.deeplab:DeepLabV3",
        dims=2,
        options={"width": 16, "stride": 16},
    ),
    _airway(
        name="yolov8-seg",
        source="YOLOv8n-seg, as in the airway paper",
        build="legonet.nn.nets.yolo.network:YoloSeg",
        dims=2,
        options={"width": 16, "instances": 100},
        divisor=32,
        stages=(Stage(objectives={"yolo": 1.0}),),
    ),
    _airway(
        name="mrunet",
        source="3D MRU-Net, as in the airway paper",
        build="legonet.nn.nets.mrunet:MRUNet",
        dims=3,
        options={"width": 32, "backbones": 3},
    ),
)

_MULTI_STAGE = (
    _airway(
        name="crop2d",
        source="the airway paper's crop method, with two 2D U-Nets",
        build="legonet.nn.composite.crop:Crop",
        dims=2,
        options={**_UNET, "margin": 0.25, "crop_size": None},
        fixed_size=True,
        stages=_crop_stages({}),
    ),
    _airway(
        name="crop3d",
        source="the airway paper's crop method, with two 3D U-Nets",
        build="legonet.nn.composite.crop:Crop",
        dims=3,
        options={**_UNET, "margin": 0.5, "crop_size": None},
        fixed_size=True,
        stages=_crop_stages({"translate": False, "rotate": False, "flip": False}),
    ),
    _airway(
        name="attention2d",
        source="the airway paper's 2D attention method, with a stand-in for its module",
        build="legonet.nn.composite.attention:attention2d",
        dims=2,
        options=_UNET,
    ),
    _airway(
        name="attention3d",
        source="the airway paper's 3D attention method, with a stand-in for its module",
        build="legonet.nn.composite.attention:attention3d",
        dims=3,
        options=_UNET,
        paper_options={"rotate": False},
    ),
    _airway(
        name="hybrid",
        source="the airway paper's hybrid of a 2D and a 3D U-Net",
        build="legonet.nn.composite.hybrid:Hybrid",
        dims=3,
        options=_UNET,
        stages=(
            _FIRST(share=0.3),
            Stage(name="3d", trains=("second", "head"), share=0.5),
            Stage(
                name="all",
                # All but the 2D network's head, which the hybrid does not read.
                trains=("first.stem", "first.down", "first.up", "second", "head"),
                share=0.2,
                rate_factor=0.1,
            ),
        ),
    ),
)

METHODS = (*_SINGLE_STAGE, *_MULTI_STAGE)
OBJECTIVES = {
    "reconstruct": "legonet.nn.objectives.reconstruct:Reconstruct",
    "masked": "legonet.nn.objectives.masked:Masked",
    "yolo": "legonet.nn.objectives.yolo:YoloLoss",
}
