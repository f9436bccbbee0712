"""Train a medical image segmentation model in minutes, on the machine you have."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Each name is imported on first use, so that a command pays only for the libraries it needs.
_COMMANDS = "agree check compare convert demo evaluate export measure models predict pretrain review train"
_HOMES = {name: f"legonet.api.{name}" for name in _COMMANDS.split()} | {
    "Grid": "legonet.core.image",
    "Mask": "legonet.core.image",
    "Volume": "legonet.core.image",
    "Executor": "legonet.core.jobs",
    "InputError": "legonet.core.errors",
    "read_mask": "legonet.io",
    "read_scan": "legonet.io",
    "write_mask": "legonet.io",
    "register_block": "legonet.core.catalog",
    "register_network": "legonet.core.catalog",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'legonet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
