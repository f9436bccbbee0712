"""Convolutions with squeeze-and-excitation normalisation."""

import torch
from torch import Tensor, nn

from legonet.nn.blocks.layers import CONV, MAX_POOL, Level, LevelSpec, runs_on_cpu


class ReluSENorm(nn.Module):
    """ReLU, then an instance norm whose scale and shift are predicted from the channels' means."""

    eps = 1e-5

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(1, channels // 2)
        self.scale, self.shift = (
            nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), bound)
            for bound in (nn.Sigmoid(), nn.Tanh())
        )

    def gates(self, mean: Tensor) -> tuple[Tensor, Tensor]:
        """γ and β from the means before normalisation, all (N, C)."""
        with torch.autocast("cpu" if mean.is_meta else mean.device.type, enabled=False):
            return self.scale(mean), self.shift(mean)

    def forward(self, x: Tensor) -> Tensor:
        if runs_on_cpu(x):
            from legonet.nn.blocks.cpu_norm import FusedReluSENorm

            return FusedReluSENorm.apply(x, self, *self.parameters())
        active = x.relu().to(torch.promote_types(x.dtype, torch.float32))
        variance, mean = torch.var_mean(active, tuple(range(2, x.ndim)), correction=0, keepdim=True)
        gamma, beta = (gate.view(mean.shape) for gate in self.gates(mean.flatten(1)))
        factor = gamma * torch.rsqrt(variance + self.eps)
        return torch.addcmul(beta - factor * mean, factor, active).to(x.dtype)


class SEUnit(nn.Sequential):
    def __init__(self, in_channels: int, out_channels: int, kernel: int, dims: int) -> None:
        super().__init__(
            CONV[dims](in_channels, out_channels, kernel, padding=kernel // 2), ReluSENorm(out_channels)
        )


class SEBlock(nn.Module):
    """A unit and a shortcut. Nothing follows their sum."""

    def __init__(self, in_channels: int, out_channels: int, kernel: int, dims: int) -> None:
        super().__init__()
        self.unit = SEUnit(in_channels, out_channels, kernel, dims)
        same = in_channels == out_channels
        self.shortcut = nn.Identity() if same else SEUnit(in_channels, out_channels, 1, dims)

    def forward(self, x: Tensor) -> Tensor:
        return self.unit(x).add_(self.shortcut(x))


class SELevel(Level):
    def __init__(self, spec: LevelSpec) -> None:
        widths = (spec.in_channels, spec.out_channels, spec.out_channels)
        super().__init__(
            MAX_POOL[spec.dims](2), *(SEBlock(width, spec.out_channels, 3, spec.dims) for width in widths)
        )
