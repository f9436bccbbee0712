"""What the engine relies on, for every method in the catalog."""

from functools import cache

import pytest
import safetensors.torch
import torch

from legonet.core import catalog
from legonet.core.methods import SEGMENT
from legonet.engine.device import channels_last, place
from legonet.nn.cost import measure_cost
from legonet.nn.network import build_network
from legonet.nn.objectives import Batch

CPU = torch.device("cpu")
CHANNELS, CLASSES = 2, 3
# A method without a ladder of sizes is narrowed to a width of 4, or to this.
NARROW = {
    "swin-unetr": {"width": 12},
    "swinv2-unetr": {"width": 12},
    "unetr": {"width": 2},
    "unest": {"width": 2},
}
# MONAI's transformer blocks carry norms for a cross-attention that UNETR does not have.
NEVER_USED = "norm_cross_attn"

every_method = pytest.mark.parametrize(
    ("name", "dims"),
    [
        (name, dims)
        for name, method in catalog.methods().items()
        for dims in (2, 3)
        if method.dims in (None, dims)
    ],
)


def smallest_sides(name, dims):
    divisor = catalog.method(name).divisor_for(catalog.method(name).options)
    if name == "swin-unetr":  # MONAI's attention would take 10 s on the least that the engine gives it.
        return 32, 32, 64
    return (*[2 * divisor] * (dims - 1), 3 * divisor)  # Unequal sides show axes that were mixed up.


def build(name, dims):
    method = catalog.method(name)
    if method.extra:
        pytest.importorskip(method.extra)
    options = method.sizes[0] if method.sizes else NARROW.get(name, {"width": 4})
    patch = (1, *smallest_sides(name, dims))[-3:]
    return build_network(name, options, dims=dims, channels=CHANNELS, classes=CLASSES, patch=patch)


@cache
def batch_for(sides):
    target = torch.zeros(2, *sides, dtype=torch.int64)
    target[..., 2:10, 2:10], target[..., 10:16, 8:16] = 1, 2
    noise = torch.randn(2, CHANNELS, *sides, generator=torch.Generator().manual_seed(0))
    return Batch(image=channels_last(noise + target[:, None]), target=target)


@every_method
def test_shapes_gradients_and_a_saved_copy(name, dims):
    torch.manual_seed(0)
    network, batch = place(build(name, dims), CPU), batch_for(smallest_sides(name, dims))

    for stage in catalog.method(name).stages:
        part = network.get_submodule(stage.on)
        for objective in stage.objectives:
            loss = catalog.objective("dice-ce" if objective == SEGMENT else objective)(part, CHANNELS)
            with torch.autocast("cpu", torch.bfloat16, enabled=torch.ops.mkldnn._is_mkldnn_bf16_supported()):
                total = sum(loss(part, batch).values())
            total.backward()
    grads = {key: value.grad for key, value in network.named_parameters() if NEVER_USED not in key}
    assert [key for key, grad in grads.items() if grad is None or not grad.isfinite().all()] == []
    assert any(parameter.grad.any() for parameter in network.head.parameters())

    saved = safetensors.torch.save({key: value.contiguous() for key, value in network.state_dict().items()})
    copy = build(name, dims)
    copy.load_state_dict(safetensors.torch.load(saved))
    with torch.inference_mode():
        logits, copied = (net.eval()(batch.image[:1]) for net in (network, place(copy, CPU)))
    assert logits.shape == (1, CLASSES, *batch.image.shape[2:])
    assert logits.isfinite().all()
    assert torch.equal(logits, copied)


@every_method
def test_cost_is_counted_without_running(name, dims):
    with torch.device("meta"):
        network = build(name, dims)
    one, two = (measure_cost(network, (batch, CHANNELS, *smallest_sides(name, dims))) for batch in (1, 2))
    assert two.macs == pytest.approx(2 * one.macs, rel=0.1)
    assert two.activation_bytes > one.activation_bytes > 0
