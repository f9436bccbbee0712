"""Checking a width that the user chose, and narrowing a published table of widths to it."""

from collections.abc import Callable

from legonet.core.errors import InputError


def require_whole(
    option: str, value: object, *, least: int = 1, multiple_of: int = 1, odd: bool = False
) -> int:
    """Refuse an option that is not a fitting whole number, and name one that is."""
    number = value if isinstance(value, int | float) and abs(value) < 1e9 else least
    nearest = max(round(number / multiple_of) * multiple_of, least, multiple_of) | odd
    if type(value) is not int or value != nearest:
        kind = "an odd" if odd else "a whole"
        rule = f"a multiple of {multiple_of}" if multiple_of > 1 else f"{kind} number, {least} or more"
        raise InputError(f"The option {option} must be {rule}, not {value!r}. Try {option}={nearest}.")
    return nearest


def scaling(width: int, *, published: int) -> Callable[[int], int]:
    """Map a published number of channels to a multiple of 4, in the proportion of `width` to `published`."""
    require_whole("width", width)
    return lambda channels: 4 * max(1, round(channels * width / published / 4))
