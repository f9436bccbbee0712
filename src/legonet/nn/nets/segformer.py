"""SegFormer MiT-b0 (Xie et al., 2021): the encoder of `transformers`, with group norm for layer norm."""

from torch import Tensor, nn
from torch.nn import functional as F
from transformers import SegformerConfig, SegformerModel

from legonet.nn.activations import Dropout
from legonet.nn.norms import replace_layer_norms
from legonet.nn.widths import require_whole


class SegFormer(nn.Module):
    """`width` is that of the first stage, and of every attention head."""

    def __init__(self, in_channels: int, classes: int, *, width: int = 32) -> None:
        super().__init__()
        require_whole("width", width)
        widths, fused = [width * heads for heads in (1, 2, 5, 8)], 8 * width
        config = SegformerConfig(
            num_channels=in_channels,
            hidden_sizes=widths,
            decoder_hidden_size=fused,
            # With so few keys, the fused kernel saves little memory and is slower on a CPU.
            attn_implementation="eager",
        )
        self.backbone = SegformerModel(config)
        replace_layer_norms(self.backbone)
        self.project = nn.ModuleList(nn.Linear(stage, fused) for stage in widths)
        self.fuse = nn.Linear(len(widths) * fused, fused, bias=False)
        self.finish = nn.Sequential(
            nn.BatchNorm2d(fused), nn.ReLU(inplace=True), Dropout(config.classifier_dropout_prob)
        )
        self.head = nn.Conv2d(fused, classes, 1)

    def _fused(self, maps: list[Tensor]) -> Tensor:
        """The library projects, enlarges, concatenates and fuses. All four are linear, so we multiply
        the two matrices first and apply them to each map at its own size, which saves most of the work."""
        parts = []
        for x, project, fuse in zip(maps, self.project, self.fuse.weight.chunk(len(maps), 1), strict=True):
            assert isinstance(project, nn.Linear)
            pixels = x.movedim(1, -1).contiguous()
            parts.append(F.linear(pixels, fuse @ project.weight, F.linear(project.bias, fuse)).movedim(-1, 1))
        return sum((F.interpolate(x, maps[0].shape[2:], mode="bilinear") for x in parts[1:]), parts[0])

    def forward(self, x: Tensor) -> Tensor:
        maps = self.backbone(x, output_hidden_states=True).hidden_states
        logits = self.head(self.finish(self._fused(list(maps))))
        return F.interpolate(logits.float().contiguous(), x.shape[2:], mode="bilinear")
