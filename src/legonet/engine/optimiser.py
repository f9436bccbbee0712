"""Muon and Adam, with their schedules.

Written here because the state must be plain tensors, for safetensors and for CUDA graphs, and because
`torch.optim` takes over a second to import and its Muon takes no convolution kernels.
"""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from legonet.core.specs import Optimiser

_WARM_UP = 0.03
_RESTART_EPOCHS, _RESTART_FLOOR = 25, 0.01
_MOMENTUM, _SECOND_MOMENTUM = 0.9, 0.999
_ADAM_BESIDE_MUON = 0.25  # its rate, as a share of Muon's
# A quintic that pushes every singular value towards 1 (Jordan et al., 2024).
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 4


def scheduled_rate(spec: Optimiser, done: float) -> float:
    """The learning rate once the share `done` of the time or steps has been spent."""
    if spec.schedule == "linear":
        return spec.rate * min((done + 0.001) / _WARM_UP, (1 - done) / (1 - _WARM_UP))
    assert spec.epochs
    epoch = math.floor(done * spec.epochs + 1e-9)
    if spec.schedule == "polynomial":
        return float(spec.rate * (1 - epoch / spec.epochs) ** 0.9)
    wave = (1 + math.cos(math.pi * (epoch % _RESTART_EPOCHS) / _RESTART_EPOCHS)) / 2
    return spec.rate * (_RESTART_FLOOR + (1 - _RESTART_FLOOR) * wave)


def _orthogonalised(matrix: Tensor) -> Tensor:
    tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if tall else matrix
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        mixing = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        mixing.diagonal().add_(a)
        x = mixing @ x
    return x.T if tall else x


def _is_inner_matrix(name: str, parameter: Tensor) -> bool:
    return parameter.ndim >= 2 and min(parameter.shape[:2]) >= 8 and "head" not in name.split(".")


class Updater:
    """Applies gradients. Under Muon, inner kernels take orthogonalised momentum and the rest take AdamW."""

    def __init__(self, parameters: Mapping[str, Tensor], spec: Optimiser, precision: str) -> None:
        self._parameters, self._spec = parameters, spec
        self._dtype = torch.bfloat16 if precision == "bf16" else torch.float32
        self._muon = {n for n, p in parameters.items() if spec.name == "muon" and _is_inner_matrix(n, p)}
        self.state = {"steps": torch.zeros((), device=next(iter(parameters.values())).device)}
        for name, parameter in parameters.items():
            self.state[f"mean.{name}"] = torch.zeros_like(parameter)
            if name not in self._muon:
                self.state[f"square.{name}"] = torch.zeros_like(parameter)

    def every_gradient(self) -> list[Tensor]:
        """With zeros for those weights that this batch did not reach."""
        for parameter in self._parameters.values():
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        return [parameter.grad for parameter in self._parameters.values() if parameter.grad is not None]

    @torch.no_grad()
    def step(self, rate: Tensor) -> None:
        # One batch that overflows must not ruin the weights.
        gradients = {
            n: p.grad.nan_to_num_(0, 0, 0) for n, p in self._parameters.items() if p.grad is not None
        }
        self.state["steps"] += 1
        for name in [name for name in gradients if name in self._muon]:
            self._muon_step(name, gradients.pop(name), rate)
        if gradients:
            self._adam_step(gradients, rate * (_ADAM_BESIDE_MUON if self._spec.name == "muon" else 1))
        for parameter in self._parameters.values():
            parameter.grad = None

    def _muon_step(self, name: str, gradient: Tensor, rate: Tensor) -> None:
        mean = self.state[f"mean.{name}"].lerp_(gradient, 1 - _MOMENTUM)
        # Channels last, a kernel is already a matrix with a row for each output.
        matrix = gradient.lerp_(mean, _MOMENTUM).movedim(1, -1).flatten(1)
        update = _orthogonalised(matrix.div_(matrix.norm() + 1e-12).to(self._dtype))
        gain = max(1, matrix.shape[0] / matrix.shape[1]) ** 0.5
        weights = self._parameters[name].movedim(1, -1).mul_(1 - rate * self._spec.weight_decay)
        weights.addcmul_(update.float().reshape(weights.shape), rate, value=-gain)

    def _adam_step(self, gradients: Mapping[str, Tensor], rate: Tensor) -> None:
        weights, slopes = [self._parameters[name] for name in gradients], list(gradients.values())
        means, squares = ([self.state[f"{kind}.{name}"] for name in gradients] for kind in ("mean", "square"))
        steps = self.state["steps"]
        torch._foreach_lerp_(means, slopes, 1 - _MOMENTUM)
        torch._foreach_mul_(squares, _SECOND_MOMENTUM)
        torch._foreach_addcmul_(squares, slopes, slopes, 1 - _SECOND_MOMENTUM)
        scales = torch._foreach_div(squares, 1 - _SECOND_MOMENTUM**steps)
        torch._foreach_sqrt_(scales)
        torch._foreach_add_(scales, 1e-8)
        updates = torch._foreach_div(means, scales)
        torch._foreach_mul_(updates, rate / (1 - _MOMENTUM**steps))
        torch._foreach_mul_(weights, 1 - rate * self._spec.weight_decay)
        torch._foreach_sub_(weights, updates)
