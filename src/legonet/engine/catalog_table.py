"""The size and cost of each method in the catalog."""

from typing import Any

import torch

from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.core.methods import Method
from legonet.nn.cost import measure_cost
from legonet.nn.network import build_network

# The inputs of the two papers.
_INPUTS = {"legonet": (96, 96, 96), "airway": (32, 320, 288)}


def _input_sides(method: Method, dims: int) -> tuple[int, ...]:
    size = method.paper_options.get("size", _INPUTS[method.paper][-dims:])
    divisor = method.divisor_for(method.options)
    return tuple(-(-side // divisor) * divisor for side in ([size] * dims if isinstance(size, int) else size))


def describe_method(name: str) -> dict[str, Any]:
    """A row for one name, at its full size, with one channel in and one out."""
    method = catalog.method(name)
    dims = method.dims or 3
    sides = _input_sides(method, dims)
    traits = {"2D or 3D": method.dims is None, "sized to the budget": method.sizes}
    row: dict[str, Any] = {
        "name": name,
        "dims": dims,
        "parameters": None,
        "gmacs": None,
        "input": "x".join(map(str, sides)),
        "source": method.source,
        "options": dict(method.options),
        "note": ", ".join(trait for trait, holds in traits.items() if holds),
    }
    try:
        with torch.device("meta"):
            network = build_network(name, {}, dims=dims, channels=1, classes=1, patch=(1, *sides)[-3:])
        row["parameters"] = sum(parameter.numel() for parameter in network.parameters())
        row["gmacs"] = round(measure_cost(network, (1, 1, *sides)).macs / 1e9, 3)
    except InputError as error:  # such as a missing extra
        row["note"] = str(error)
    except RuntimeError as error:  # A plugin's network may read values, of which the meta device has none.
        row["note"] = f"Could not be counted: {str(error).splitlines()[0]}"
    return row
