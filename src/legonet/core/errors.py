"""Errors that users can act on. The CLI shows them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or usage. The message names the file, the cause and the remedy."""


class TrainingError(RuntimeError):
    """Training broke down on input that passed its checks."""


class UnknownNameError(InputError):
    kind = name = ""


def require_choice(kind: str, name: str, choices: Iterable[str]) -> str:
    """Return `name` if it is one of `choices`; otherwise refuse it, with the nearest right one."""
    known = list(choices)
    if name in known:
        return name
    nearest = get_close_matches(name.lower(), known, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    error = UnknownNameError(f"Unknown {kind} {name!r}.{hint} The choices are: {', '.join(known) or 'none'}.")
    error.kind, error.name = kind, name
    raise error
