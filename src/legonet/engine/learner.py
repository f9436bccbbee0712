"""One fold's network in one stage: everything that a training step touches."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from legonet.core import catalog
from legonet.core.errors import TrainingError
from legonet.core.specs import Pass
from legonet.engine import ranks
from legonet.engine.augment import make_batch
from legonet.engine.device import autocast, equal_steps, is_out_of_memory, place
from legonet.engine.optimiser import Updater, scheduled_rate
from legonet.engine.sampler import Draw, Sampler, smaller
from legonet.nn.objectives import Batch

log = logging.getLogger(__name__)
_STEPS_BEFORE_CAPTURE = 3  # cuDNN picks its kernels and the allocator settles


class Learner:
    """On CUDA it has a stream of its own, so that several run side by side, and its step is one graph."""

    def __init__(
        self,
        name: str,
        network: nn.Module,
        sampler: Sampler,
        spec: Pass,
        *,
        stage: int,
        precision: str,
        device: torch.device,
        seed: int,
    ) -> None:
        self.name, self.network, self.sampler = name, place(network, device), sampler
        self.validate: Callable[[], float] | None = None  # on an inner split; higher is better
        self.shares_gradients = False  # with the other ranks of torchrun
        self._spec, self._stage, self._augment = spec, spec.stages[stage], spec.augments[stage]
        self._precision, self._device, self._seed = precision, device, seed
        self._subject = network.get_submodule(self._stage.on)
        torch.default_generator.manual_seed(seed)
        build = {name: catalog.objective(name) for name in self._stage.objectives}
        objectives = {name: kind(self._subject, len(spec.normalise)) for name, kind in build.items()}
        self.objectives = place(nn.ModuleDict(objectives), device)
        self._parts = nn.ModuleDict({"network": network, "objectives": self.objectives})
        self._learning = nn.ModuleList([self.objectives, *map(network.get_submodule, self._stage.trains)])
        network.requires_grad_(False)
        self._learning.requires_grad_(True)
        learnt = {name: weights for name, weights in self._parts.named_parameters() if weights.requires_grad}
        self._updater = Updater(learnt, spec.optimiser, precision)
        self._rate, self._loss_sum = torch.zeros((), device=device), torch.zeros((), device=device)
        self._steps_summed = self._steps_taken = 0
        self._settle_from = spec.optimiser.settle_norms_from
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._replayable = device.type == "cuda" and all(part.replayable for part in objectives.values())
        self._replayable &= ranks.count() == 1
        self._graph: torch.cuda.CUDAGraph | None = None
        self._graph_inputs: dict[str, Tensor] = {}
        self.start_learning()

    def start_learning(self) -> None:
        self.network.eval()
        self._learning.train()

    def state(self) -> dict[str, Tensor]:
        """The live tensors that a checkpoint must hold."""
        return self._parts.state_dict() | {
            f"updater.{key}": value for key, value in self._updater.state.items()
        }

    def _on_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()

    def _upload(self, draw: Draw) -> dict[str, Tensor]:
        # Apple's GPUs lack some of the warps' kernels, so there the batch is made on the CPU.
        device = torch.device("cpu") if self._device.type == "mps" else self._device
        return {name: torch.from_numpy(array).to(device) for name, array in draw.arrays.items()}

    def batch(self, sampler: Sampler, step: int) -> Batch:
        draw = sampler.draw(step)
        return make_batch(self._upload(draw), draw.warped, self._spec, self._augment, self._device)

    def loss(self, batch: Batch) -> Tensor:
        with autocast(self._device, self._precision):
            terms = [
                weight * loss
                for name, weight in self._stage.objectives.items()
                for loss in self.objectives[name](self._subject, batch).values()
            ]
        return torch.stack(terms).sum()

    @torch.no_grad()
    def preview(self, task: str) -> NDArray[np.float32]:
        """A slice of a sample, its corruption by a pretraining task, and its reconstruction."""
        self._parts.eval()
        image = self.batch(self.sampler, 0).image
        image = image[len(image) // 2][None]
        with autocast(self._device, self._precision):
            views = torch.cat([image, *self.objectives[task].preview(self._subject, image)])[:, 0]  # type: ignore[operator]
        return (views if views.ndim == 3 else views[:, views.shape[1] // 2]).float().cpu().numpy()

    def _learn(self, draw: Mapping[str, Tensor], warped: Sequence[int] | None) -> None:
        loss = self.loss(make_batch(draw, warped, self._spec, self._augment, self._device))
        loss.backward()
        if self.shares_gradients:
            ranks.average(self._updater.every_gradient())
        self._updater.step(self._rate)
        self._loss_sum += loss.detach()

    def _capture(self, draw: Draw) -> None:
        graph, self._graph_inputs = torch.cuda.CUDAGraph(), self._upload(draw)
        try:
            with torch.cuda.graph(graph, stream=self._stream):
                self._learn(self._graph_inputs, None)
            self._graph = graph
        except RuntimeError as error:
            log.warning(f"This network's step cannot be a CUDA graph, so it will run more slowly: {error}")
            self._parts.zero_grad()

    def step(self, number: int, done: float) -> None:
        """Learn from the batch of this step, at the rate for the share `done` of the schedule."""
        while True:
            try:
                return self._step(number, done)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            self._shrink()  # only now, once the error has let go of the step's tensors

    def _shrink(self) -> None:
        spec = smaller(self._spec)
        if spec is None:
            raise TrainingError(
                "The device ran out of memory. Choose a smaller network, as with --option width=8."
            )
        log.warning(
            f"The device ran out of memory. Going on with {spec.batch} patches of {spec.patch} a step."
        )
        self._parts.zero_grad()
        self._spec, self.sampler, self._graph, self._steps_taken = spec, self.sampler.resized(spec), None, 0

    def _settle_norms(self) -> None:
        """Two samples give other statistics than all do, so the network ends by learning with the latter."""
        for layer in self.network.modules():
            if isinstance(layer, nn.BatchNorm2d | nn.BatchNorm3d):
                layer.eval()
        self._settle_from, self._graph, self._steps_taken = None, None, 0

    def _step(self, number: int, done: float) -> None:
        if self._settle_from is not None and done >= self._settle_from:
            self._settle_norms()
        draw = self.sampler.draw(number)
        torch.default_generator.manual_seed(self._seed + 1 + number)  # for noise, dropout and corruption
        with self._on_stream(), equal_steps():
            self._rate.fill_(scheduled_rate(self._spec.optimiser, done) * self._stage.rate_factor)
            if self._replayable and self._steps_taken == _STEPS_BEFORE_CAPTURE:
                self._capture(draw)
            if self._graph is not None:
                for name, array in draw.arrays.items():
                    self._graph_inputs[name].copy_(torch.from_numpy(array))
                self._graph.replay()
            else:
                self._learn(self._upload(draw), None if self._replayable else draw.warped)
        self._steps_summed += 1
        self._steps_taken += 1

    def mean_loss(self) -> float:
        """The mean since the last call. It waits for the device."""
        with self._on_stream():
            mean = self._loss_sum.item() / max(self._steps_summed, 1)
            self._loss_sum.zero_()
        self._steps_summed = 0
        return mean
