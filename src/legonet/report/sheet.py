"""Pictures of the patient laid out as one vector figure, with headings, letters, scale bars and a key.

Voxels are embedded as they are and placed by an SVG matrix, so nothing is resampled and nothing is stretched.
"""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from legonet.core.image import Mask
from legonet.io.labels import default_name
from legonet.report.figures import INK, PAGE_MM, Picture

# None of these is the yellow, green or purple that errors are drawn in.
LABEL_COLOURS = (
    *("#2f8fe0", "#f0703c", "#27c6c6", "#f28cb8", "#b58a54", "#a9c8f5"),
    *("#d63a4f", "#2a7f8f", "#ffc49b", "#8f99a8", "#3f57c9", "#8c4a3a"),
)
ERROR_KEY = (("#ffe119", "correct"), ("#22b14c", "missed"), ("#a64ce0", "excess"), ("#ff3b30", "wrong label"))

_GAP_MM, _LINE_MM, _FONT_MM, _LETTER_MM = 1.0, 4.5, 2.7, 2.3
_OBLIQUE = 0.34  # the cosine from which a direction earns a second letter: 20 degrees off its axis
_MOST_LABELS_IN_KEY = 16
_LONGEST_NAME = 28


@dataclass(frozen=True, kw_only=True, eq=False)
class Tile:
    """One picture. Its layers are SVG in the patient's millimetres, from the top left corner."""

    layers: tuple[str, ...]
    size_mm: tuple[float, float]  # width and height in the patient
    right: NDArray[np.float64]  # the RAS+ direction towards the picture's right edge
    up: NDArray[np.float64]


def image_layer(
    pixels: NDArray[np.uint8],
    matrix: Iterable[float],
    colours: NDArray[np.uint8] | None = None,
    *,
    blocks: bool = False,
) -> str:
    """Rows of grey values, or of indices into RGBA `colours`, placed by SVG's six numbers."""
    image, file = Image.fromarray(np.ascontiguousarray(pixels)), io.BytesIO()
    if colours is not None:
        image.putpalette(colours.tobytes(), "RGBA")
    image.save(file, "png", compress_level=3)
    style = ' image-rendering="optimizeSpeed" style="image-rendering:pixelated"' if blocks else ""
    return (
        f'<image width="{image.width}" height="{image.height}"{style} '
        f'transform="matrix({" ".join(f"{value:z.5f}" for value in matrix)})" '
        f'xlink:href="data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"/>'
    )


def rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour[1:]))


def colour_numbers(values: NDArray[np.integer], labels: Sequence[int]) -> NDArray[np.uint8]:
    """0 for the background, and otherwise 1 + the label's place in LABEL_COLOURS. `labels` is sorted."""
    return np.where(values == 0, 0, 1 + np.searchsorted(labels, values) % len(LABEL_COLOURS)).astype(np.uint8)


def label_names(masks: Iterable[Mask], given: Mapping[int, str] | None = None) -> dict[int, str]:
    """The given names, or else those of every label in the masks, in rising order of value."""
    if given is None:
        given = {
            value: mask.labels.get(value, default_name(value))
            for mask in reversed(list(masks))
            for value in (*mask.values, *mask.labels)
        }
    return dict(sorted(given.items()))


def error_key(names: Mapping[int, str]) -> list[tuple[str, str]]:
    return [*label_key(names), *(ERROR_KEY if len(names) > 1 else ERROR_KEY[:3])]


def label_key(names: Mapping[int, str]) -> list[tuple[str, str]]:
    """(colour, name) for each label; nothing where colours repeat so often that a key would not help."""
    key = [(LABEL_COLOURS[n % len(LABEL_COLOURS)], name) for n, name in enumerate(names.values())]
    return key if len(key) <= _MOST_LABELS_IN_KEY else []


def letters(direction: NDArray[np.float64]) -> str:
    """The patient's side that a RAS+ unit vector points to, such as "R", or "RA" if it is oblique."""
    axes = [axis for axis in np.argsort(-np.abs(direction), kind="stable") if abs(direction[axis]) > _OBLIQUE]
    return "".join(("RAS" if direction[axis] > 0 else "LPI")[axis] for axis in axes)


def shorten(name: str, longest: int = _LONGEST_NAME) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"


def sheet(
    rows: Sequence[Sequence[Tile]],
    headings: Sequence[str],
    key: Sequence[tuple[str, str]] = (),
    *,
    dark: bool = True,
    width_mm: float = PAGE_MM,
) -> Picture:
    """Lay out rows of tiles under their column headings, above a key of (colour, meaning)."""
    side = (width_mm + _GAP_MM) / len(headings) - _GAP_MM
    lefts = np.arange(len(headings)) * (side + _GAP_MM)
    fitting = int(side / _FONT_MM / 0.5)
    parts = [_text(x + side / 2, 2, shorten(name, fitting)) for x, name in zip(lefts, headings, strict=True)]
    layers: dict[str, int] = {}  # The same slice of a scan lies under several tiles, and is stored once.
    top = _LINE_MM
    for row in rows:
        scale = side / max(max(tile.size_mm) for tile in row)
        height = max(scale * max(tile.size_mm[1] for tile in row), side / 2)
        for left, tile in zip(lefts, row, strict=True):
            x, y = (np.array([side, height]) - scale * np.array(tile.size_mm)) / 2
            uses = "".join(f'<use xlink:href="#l{layers.setdefault(s, len(layers))}"/>' for s in tile.layers)
            parts += [
                f'<g transform="translate({left:.2f} {top:.2f})">',
                f'<rect width="{side:.2f}" height="{height:.2f}" fill="{"#000" if dark else "#f4f6f9"}"/>',
                f'<g transform="translate({x:z.2f} {y:z.2f}) scale({scale:.5f})">{uses}</g>',
                _marks(tile, side, height, scale if tile is row[0] else None, dark) + "</g>",
            ]
        top += height + _GAP_MM
    key_parts, bottom = _key(key, top, width_mm)
    stored = "".join(f'<g id="l{number}">{layer}</g>' for layer, number in layers.items())
    return Picture(
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
        f'width="{width_mm:.1f}mm" height="{bottom:.1f}mm" viewBox="0 0 {width_mm:.1f} {bottom:.1f}" '
        f'font-family="Arial, Helvetica, sans-serif" font-size="{_FONT_MM}" fill="{INK}">'
        f'<defs>{stored}</defs><rect width="100%" height="100%" fill="#fff"/>'
        f"{''.join(parts + key_parts)}</svg>"
    )


def _text(x: float, y: float, text: str, anchor: str = "middle") -> str:
    """Text whose capitals are centred on `y`."""
    printable = "".join(filter(str.isprintable, text))
    return f'<text x="{x:.2f}" y="{y + 0.9:.2f}" text-anchor="{anchor}">{escape(printable)}</text>'


def _marks(tile: Tile, width: float, height: float, scale: float | None, dark: bool) -> str:
    """The patient's sides at the four edges and, given the scale, a bar of a round length."""
    marks = [
        _text(0.6, height / 2, letters(-tile.right), "start"),
        _text(width - 0.6, height / 2, letters(tile.right), "end"),
        _text(width / 2, 1.7, letters(tile.up)),
        _text(width / 2, height - 1.7, letters(-tile.up)),
    ]
    if scale:
        longest_mm = 0.3 * width / scale
        power = 10 ** np.floor(np.log10(longest_mm))
        bar_mm = max(step * power for step in (1, 2, 5) if step == 1 or step * power <= longest_mm)
        marks.append(f'<rect x="1" y="{height - 1.4:.2f}" width="{bar_mm * scale:.2f}" height="0.4"/>')
        marks.append(_text(1, height - 3, f"{bar_mm:g} mm", "start"))
    ink = 'fill="#fff" stroke="#000" stroke-width="0.35" paint-order="stroke"' if dark else 'fill="#5a6673"'
    return f'<g font-size="{_LETTER_MM}" {ink}>{"".join(marks)}</g>'


def _key(entries: Sequence[tuple[str, str]], top: float, width_mm: float) -> tuple[list[str], float]:
    parts, left = [], 0.0
    for colour, meaning in entries:
        name = shorten(meaning)
        length = 7 + 0.55 * _FONT_MM * len(name)
        if left + length > width_mm:
            left, top = 0.0, top + _LINE_MM
        parts.append(f'<rect x="{left:.2f}" y="{top + 0.7:.2f}" width="2.6" height="2.6" fill="{colour}"/>')
        parts.append(_text(left + 3.6, top + 2, name, "start"))
        left += length
    return parts, top + (_LINE_MM if entries else 0)
