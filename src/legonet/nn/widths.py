"""Checking a width that the user chose, and narrowing a published table of widths to it."""

from collections.abc import Callable

from legonet.core.errors import InputError


def require_count(option: str, value: object, *, works: int, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise InputError(
            f"{option} must be a whole number from {least} up, not {value!r}. Try {option}={works}."
        )
    return value


def scaling(width: int, *, published: int) -> Callable[[int], int]:
    """Map a published number of channels to a multiple of 4, in the proportion of `width` to `published`."""
    require_count("width", width, works=published)
    return lambda channels: 4 * max(1, round(channels * width / published / 4))
