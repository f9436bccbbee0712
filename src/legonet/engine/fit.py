"""The training loop, with its clock and checkpoints. Every method and stage runs through it."""

import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

from legonet.core.durations import Clock
from legonet.core.errors import TrainingError
from legonet.core.files import write_atomically
from legonet.core.progress import Advance
from legonet.core.specs import Optimiser
from legonet.engine import ranks
from legonet.engine.device import synchronise
from legonet.engine.learner import Learner
from legonet.engine.model import tensor_bytes

log = logging.getLogger(__name__)
_CURVE_POINTS = 100
_CHECKPOINT_EVERY_S = 10
_CHECKPOINT_SHARE = 0.02  # of the time, at most
_BAD_LOSSES = 3  # points of the curve in a row
_ASLEEP_S, _ASLEEP_STEPS = 5, 20  # a step that takes longer than both was not computing


@dataclass(frozen=True, kw_only=True)
class Span:
    """How long a stage runs: `steps` for each learner, or `seconds` for all of them together."""

    steps: int | None = None
    seconds: float | None = None
    epoch_steps: int
    checkpoint_each_epoch: bool = False


@dataclass
class Standing:
    """How far a stage has come. With the learners' tensors, it is the checkpoint."""

    step: int = 0
    seconds: float = 0.0
    allowed_s: float | None = None
    done: float = 0.0
    curve: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, list[float]] = field(default_factory=dict)  # for each learner: score, epoch
    stopped: dict[str, int] = field(default_factory=dict)  # the step at which a learner stopped early


class _Fit:
    def __init__(
        self,
        learners: Sequence[Learner],
        span: Span,
        optimiser: Optimiser,
        checkpoint: Path,
        device: torch.device,
    ) -> None:
        self.learners, self.span, self.optimiser = learners, span, optimiser
        self.checkpoint, self.device = checkpoint, device
        self.standing = Standing(allowed_s=span.seconds)
        self.asleep_s = 0.0
        self.best_weights: dict[str, Tensor] = {}
        self.bad_losses = dict.fromkeys([learner.name for learner in learners], 0)
        self.next_checkpoint_s = float(_CHECKPOINT_EVERY_S)
        if checkpoint.is_file():
            self.restore()

    @property
    def active(self) -> list[Learner]:
        return [learner for learner in self.learners if learner.name not in self.standing.stopped]

    def live_tensors(self) -> dict[str, Tensor]:
        return {f"{one.name}/{key}": tensor for one in self.learners for key, tensor in one.state().items()}

    def restore(self) -> None:
        with safe_open(self.checkpoint, "pt") as file:
            self.standing = Standing(**json.loads(file.metadata()["standing"]))
            for key, tensor in self.live_tensors().items():
                tensor.copy_(file.get_tensor(key))
            keys = file.keys()
            self.best_weights = {key: file.get_tensor(key).clone() for key in keys if key.startswith("best/")}
        if self.standing.done < 1:
            log.info(f"Resuming from step {self.standing.step}, {self.standing.done:.0%} of the way.")

    def save(self) -> None:
        synchronise(self.device)
        started, tensors = time.monotonic(), self.live_tensors() | self.best_weights
        if not all(tensor.sum().isfinite() for tensor in tensors.values()):
            raise self.diverged()
        write_atomically(
            self.checkpoint, tensor_bytes(tensors, {"standing": json.dumps(asdict(self.standing))})
        )
        pause_s = max(_CHECKPOINT_EVERY_S, (time.monotonic() - started) / _CHECKPOINT_SHARE)
        self.next_checkpoint_s = self.standing.seconds + pause_s

    def diverged(self) -> TrainingError:
        return TrainingError(
            f"The loss or the weights stopped being numbers by step {self.standing.step}, so no model is "
            "saved. Look for extreme values with `legonet check`, "
            "or try `--option precision=float32` in a new folder."
        )

    def tick(self, seconds: float) -> None:
        standing = self.standing
        usual_s = standing.seconds / standing.step if standing.step else math.inf
        if seconds > max(_ASLEEP_S, _ASLEEP_STEPS * usual_s):
            self.asleep_s += seconds - usual_s
            seconds = usual_s
        standing.step += 1
        standing.seconds += seconds
        if self.span.steps:
            standing.done = standing.step / self.span.steps
        else:
            # Stop at the step that ends nearest to the deadline.
            done = min((standing.seconds + seconds / 2) / max(standing.allowed_s or 0, 1e-9), 1)
            standing.done = ranks.of_first(done)

    def record_losses(self) -> None:
        for learner in self.active:
            loss = learner.mean_loss()
            self.bad_losses[learner.name] = 0 if math.isfinite(loss) else self.bad_losses[learner.name] + 1
            if self.bad_losses[learner.name] >= _BAD_LOSSES or (self.standing.done >= 1 and math.isnan(loss)):
                raise self.diverged()
            point = {"step": self.standing.step, "seconds": round(self.standing.seconds, 2), "loss": loss}
            self.standing.curve.append({"fold": learner.name, **point})

    def validate(self) -> None:
        """Keep each learner's best weights so far, and stop those that have run out of patience."""
        standing, optimiser = self.standing, self.optimiser
        epoch = standing.done * (optimiser.epochs or 0)
        for learner in self.active:
            if learner.validate is None:
                continue
            synchronise(self.device)
            score = ranks.of_first(learner.validate())
            learner.start_learning()
            best_score, best_epoch = standing.best.get(learner.name, (-math.inf, 0))
            # Until something is learnt the score is flat, and the later weights are the better guess.
            if score >= best_score:
                standing.best[learner.name] = [score, epoch]
                for key, tensor in learner.network.state_dict().items():
                    self.best_weights[f"best/{learner.name}/{key}"] = tensor.to("cpu", copy=True)
            elif optimiser.patience and epoch - best_epoch >= optimiser.patience:
                standing.stopped[learner.name] = standing.step
            synchronise(self.device)
        if not self.active:
            standing.done = 1

    def run(self, advance: Advance) -> None:
        standing, span = self.standing, self.span
        synchronise(self.device)
        advance(standing.done)
        while (before := standing.done) < 1:
            started = time.monotonic()
            for learner in self.active:
                learner.step(standing.step, before)
            stepped = time.monotonic()
            self.tick(stepped - started)
            if math.floor(standing.done * _CURVE_POINTS) > math.floor(before * _CURVE_POINTS):
                self.record_losses()
            epoch_ended = standing.step % span.epoch_steps == 0
            if epoch_ended or standing.done >= 1:
                self.validate()
            due = standing.seconds >= self.next_checkpoint_s or (epoch_ended and span.checkpoint_each_epoch)
            if (due or standing.done >= 1) and not ranks.own():
                self.save()
            standing.seconds += time.monotonic() - stepped
            advance(standing.done - before)
        for learner in self.learners:
            if learner.name in standing.best:
                for key, tensor in learner.network.state_dict().items():
                    tensor.copy_(self.best_weights[f"best/{learner.name}/{key}"])


def fit(
    learners: Sequence[Learner],
    span: Span,
    optimiser: Optimiser,
    *,
    checkpoint: Path,
    device: torch.device,
    clock: Clock,
    advance: Advance,
) -> Standing:
    """Advance the learners in turn until the span is spent, from the checkpoint if there is one.

    Args:
        advance: Is told each further share of the span that has been spent.
    """
    run = _Fit(learners, span, optimiser, checkpoint, device)
    clock.charge(run.standing.seconds)
    run.run(advance)
    clock.charge(-run.asleep_s)
    return run.standing
