"""GELU for channels-last maps."""

from torch import Tensor, nn

from legonet.nn.norms import is_eager_cpu


class GELU(nn.GELU):
    """PyTorch takes its quick CPU kernel only for a contiguous tensor, so we show it the map as one."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_cpu(x):
            return super().forward(x)
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)
