import json
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from typer.testing import CliRunner

import legonet
from legonet.cli import build_app
from legonet.core import catalog
from legonet.core.methods import Method
from legonet.nn.blocks.swin import SwinBlock
from legonet.nn.cost import Cost, _MacCounter, measure_cost


def test_convolutions_by_hand():
    with torch.device("meta"):
        network = nn.Sequential(
            nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.ConvTranspose2d(4, 2, 2, stride=2, bias=False)
        )
    # 200 pixels meet 36 weights, then 32; the paper charges those 32 to each of 800 output pixels.
    # Kept: the input (200 values), and the ReLU's 800, which it shares with the layer after it.
    expected = Cost(parameters=72, macs=200 * 68, activation_bytes=4000, paper_macs=200 * 36 + 800 * 32)
    assert measure_cost(network, (2, 1, 10, 10)) == expected
    assert network.training


def test_window_attention_by_hand():
    with torch.device("meta"):
        block = SwinBlock(8, 2, window=4)
    # 36 tokens meet 12 · 8² weights. They are padded to 4 windows of 16, each with two products 8 deep.
    cost = measure_cost(block, (1, 8, 6, 6))
    assert (cost.paper_macs, cost.macs - cost.paper_macs) == (36 * 768, 4 * 16 * 16 * 2 * 8)


def test_fused_attention_keeps_no_weights():
    class Attention(nn.Linear):
        def forward(self, x):
            return F.scaled_dot_product_attention(*[super().forward(x)] * 3)

    cost = measure_cost(Attention(8, 8, device="meta"), (1, 1, 1000, 8))
    assert cost.macs == 1000 * 64 + 2 * 1000 * 1000 * 8
    assert cost.activation_bytes == 4 * (
        3 * 8000 + 1000
    )  # input, projection, output; a log-sum for each query


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: (x[:, :1] * x[0, :, :1], x > 0, x.long() / 2, F.gelu(x)),
        lambda x: (
            F.conv2d(x, x.new_ones(6, x.shape[1] // 2, 3, 2), None, (2, 1), (1, 2), (1, 2), 2),
            F.conv_transpose2d(x, x.new_ones(x.shape[1], 3, 3, 2), None, 2, 1, 1, 2, (1, 2)),
        ),
        lambda x: (torch.cat([x, x[:, :1]], 1), x.mean((2, -1)), *torch.var_mean(x, (2, 3), keepdim=True)),
        lambda x: (F.interpolate(x, scale_factor=2, mode="bilinear"), F.interpolate(x, (5, 5)), x.softmax(1)),
        lambda x: (
            F.group_norm(x, 2),
            F.instance_norm(x),
            F.layer_norm(x, (5,)),
            F.linear(x, x[0, 0], x[0, 0, :, 0]),
        ),
    ],
)
def test_shortcuts_give_the_shapes_of_real_results(operation):
    with _MacCounter():
        counted = operation(torch.empty(2, 4, 3, 5, device="meta"))
    real = operation(torch.ones(2, 4, 3, 5))
    assert [(x.shape, x.dtype) for x in counted] == [(x.shape, x.dtype) for x in real]


def test_counting_and_training_lego_leave_the_compiler_unloaded():
    script = """
import sys, torch
from legonet.nn.cost import measure_cost
from legonet.nn.nets.lego import LegoNet
with torch.device("meta"):
    measure_cost(LegoNet(1, 1, blocks="swin,se,ux"), (1, 1, 32, 32, 32))
LegoNet(1, 1, dims=2, blocks="swin,se,ux", width=8)(torch.randn(1, 1, 16, 16)).sum().backward()
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.fixture
def few_methods(monkeypatch):
    methods = {name: catalog.method(name) for name in (catalog.DEFAULT_METHOD, "legonet-v3")}
    methods["absent"] = Method(name="absent", source="nowhere", build="nowhere:Net", dims=2, extra="nowhere")
    monkeypatch.setattr(catalog._catalog(), "methods", methods)


def test_models_lists_sizes_plugins_and_missing_extras(few_methods, tmp_path, monkeypatch):
    monkeypatch.setattr("legonet.cli._console.show_log_and_progress", lambda: None)
    plugin = tmp_path / "mine.py"
    plugin.write_text(
        "import legonet, torch\n"
        "legonet.register_network('mine', dims=2)(lambda a, b: torch.nn.Conv2d(a, b, 11, padding=5))"
    )
    printed = CliRunner().invoke(build_app(), ["models", "--json", "--plugin", str(plugin)]).stdout
    rows = {row["name"]: row for row in json.loads(printed)}
    assert list(rows) == ["auto", catalog.DEFAULT_METHOD, "legonet-v3", "absent", "mine"]
    assert (rows["legonet-v3"]["dims"], rows["legonet-v3"]["parameters"]) == (3, 11_143_015)
    assert (rows["mine"]["parameters"], rows["mine"]["gmacs"]) == (122, 0.001)  # 96² · 11² = 1.1 million
    assert rows["absent"]["parameters"] is None
    assert 'pip install ".[nowhere]"' in rows["absent"]["note"]
    assert "11,143,015" in CliRunner().invoke(build_app(), ["models"]).stdout
    assert list(legonet.models()["name"]) == list(rows)
