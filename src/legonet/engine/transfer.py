"""Starting a network from the weights of another model."""

from collections.abc import Mapping
from itertools import cycle

import torch
from torch import nn

from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.core.specs import Card, Pass
from legonet.engine.model import Model
from legonet.nn.network import copies_of


def inherit(network: nn.Module, spec: Pass, labels: Mapping[int, str], parent: Model) -> None:
    ancestors = cycle(copies_of(parent.networks[0][0 if spec.locates else -1]))
    for copy, ancestor in zip(copies_of(network), ancestors, strict=False):
        _copy_weights(ancestor, copy, spec, labels, parent.card)


@torch.no_grad()
def _copy_weights(
    ancestor: nn.Module, network: nn.Module, spec: Pass, labels: Mapping[int, str], card: Card
) -> None:
    """Copy every weight that fits. The head is copied only where it means the same labels."""
    old = card.plan.passes[0 if spec.locates else -1]
    if spec.locates and (old.locates, old.options) != (True, spec.options):
        return
    prefixes = getattr(catalog.objective(card.plan.task), "transfers", ("",)) if card.plan.task else ("",)
    same_head = spec.locates or (sorted(labels) == sorted(card.labels) and bool(labels))
    source, target = ancestor.state_dict(), network.state_dict()
    old_channels, channels, copied = len(old.normalise), len(spec.normalise), 0
    for name, weights in source.items():
        if (
            name not in target
            or not name.startswith(prefixes)
            or ("head" in name.split(".") and not same_head)
        ):
            continue
        shape = target[name].shape
        if shape == weights.shape:
            target[name].copy_(weights)
            copied += 1
        elif weights.ndim > 2 and (weights.shape[1], shape) == (
            old_channels,
            weights[:, [0] * channels].shape,
        ):
            # Each new channel gets an even share, so an image repeated over them gives the old response.
            target[name].copy_(weights.sum(dim=1, keepdim=True) / channels)
    if 2 * copied < sum(name.startswith(prefixes) for name in source):
        raise InputError(
            f"The weights of --init do not fit this network, which was built with {dict(spec.options)} "
            f"where theirs had {dict(old.options)}. Leave out the options that change its size."
        )


def reuse_first(network: nn.Module, fold: str, finished: Model) -> None:
    """Take the first network of a multi-stage method from a run of the plain one on the same fold."""
    names = [member.name for member in finished.card.members]
    first = copies_of(finished.networks[names.index(fold)][-1])[0]
    network.get_submodule("first").load_state_dict(first.state_dict())
