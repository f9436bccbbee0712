"""A model: a card, and a network for each member and pass. On disk it is JSON and safetensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from legonet.core.errors import InputError, UnknownNameError
from legonet.core.files import OutputFolder
from legonet.core.specs import CARD_FILE, WEIGHTS_FILE, Card, Pass, model_home, read_card, to_json
from legonet.engine.device import native_precision
from legonet.engine.infer import Predictor
from legonet.nn.network import Ensemble, build_network, logit_count


def tensor_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save(
        {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}, metadata
    )


def network_of(spec: Pass, labels: int) -> nn.Module:
    """Build a pass's network. With no labels it is for pretraining, and gives back the image's channels."""
    channels = len(spec.normalise)
    classes = 1 if spec.locates else logit_count(labels) if labels else channels
    copies = [
        build_network(
            spec.network, spec.options, dims=spec.dims, channels=channels, classes=classes, patch=spec.patch
        )
        for _ in range(spec.copies)
    ]
    return Ensemble(copies) if spec.copies > 1 else copies[0]


@dataclass(frozen=True)
class Model:
    card: Card
    networks: Sequence[Sequence[nn.Module]]  # for each member, for each pass

    def _as_module(self) -> nn.Module:
        """Weights are named `<member>.<pass>.<layer>`, by number."""
        return nn.ModuleList(nn.ModuleList(passes) for passes in self.networks)

    def predictor(self, device: torch.device, members: slice = slice(None)) -> Predictor:
        card, networks = self.card, self.networks[members]
        # A model that was trained in float32 may not be accurate in anything less.
        precision = native_precision(device) if card.plan.precision == "bf16" else "float32"
        return Predictor(
            card.plan.passes, card.members[members], networks, card.labels, device=device, precision=precision
        )

    def save(self, folder: OutputFolder) -> None:
        # The card goes last: a folder that has one has a whole model.
        folder.write(WEIGHTS_FILE, tensor_bytes(self._as_module().state_dict()))
        folder.write(CARD_FILE, to_json(self.card))


def load_model(folder: Path) -> Model:
    card = read_card(folder)
    path = model_home(folder) / WEIGHTS_FILE
    try:
        with torch.random.fork_rng(devices=[]):
            networks = [
                [network_of(spec, len(card.labels)) for spec in card.plan.passes] for _ in card.members
            ]
    except UnknownNameError as error:
        raise InputError(
            f"The model in {folder} uses the {error.kind} {error.name!r}, which is not built in. "
            "Give the file that registers it, with --plugin."
        ) from None
    model = Model(card, networks)
    try:
        model._as_module().load_state_dict(safetensors.torch.load(path.read_bytes()))
    except (SafetensorError, FileNotFoundError, RuntimeError) as error:
        raise InputError(
            f"{path} is missing, damaged or not the weights of the card beside it ({str(error)[:200]}). "
            "Copy the model's folder again. Only safetensors are read, never pickled weights."
        ) from None
    return model
