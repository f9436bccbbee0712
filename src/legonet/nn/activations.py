"""GELU and dropout for channels-last maps on a CPU."""

import torch
from torch import Tensor, nn

from legonet.nn.norms import is_eager_cpu


class GELU(nn.GELU):
    """PyTorch takes its quick CPU kernel only for a contiguous tensor, so we show it the map as one."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_eager_cpu(x):
            return super().forward(x)
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class Dropout(nn.Dropout):
    """PyTorch draws each value's chance by itself, on one thread. We cut four from every 64 random bits."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and is_eager_cpu(x)) or x.numel() % 4:
            return super().forward(x)
        chances = torch.empty(x.numel() // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = (chances >= round((self.p - 0.5) * 2**16)).view(x.movedim(1, -1).shape).movedim(-1, 1)
        return (x * kept.to(x.dtype)).div_(1 - self.p)
