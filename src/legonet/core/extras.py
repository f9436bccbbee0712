"""Optional dependencies."""

from importlib import import_module
from typing import Any

from legonet.core.errors import InputError


def import_extra(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError:
        raise InputError(
            f'This needs {module}. Install it with `pip install ".[{extra}]"` in the legonet folder.'
        ) from None
