"""Tables as people save them: any common separator, a title above the header, empty rows, any letter case."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from legonet.core.errors import InputError
from legonet.core.tables import ESCAPED_FORMULA
from legonet.io.sources import PathLike, blaming, existing

_SEPARATORS = ",;\t|"
_YES, _NO = {"1", "1.0", "true", "yes", "y", "x"}, {"", "0", "0.0", "false", "no", "n"}

Rows = dict[int, dict[str, str]]  # cells by column, by line number


def read_rows(path: PathLike, required: Sequence[str], optional: Sequence[str] = ()) -> Rows:
    """Read a user's CSV with every cell as text.

    Column names are matched whatever their letter case. A missing optional column is blank. Other columns
    are kept, with their names in lower case.
    """
    file = existing(path)
    with blaming(file):
        try:
            text = file.read_text(encoding="utf-8-sig")
            header, lines = _find_header(text, required, optional)
            return _rows(header, lines, optional)
        except UnicodeDecodeError:
            raise InputError("it is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
        except csv.Error as error:
            raise InputError(f"it is not valid CSV ({error}). Check its quotation marks.") from None


def _column_key(name: str) -> str:
    return re.sub(r"[\s_()\[\]-]+", "_", name.casefold()).strip("_")


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    for cells in reader:
        if any(cells := [re.sub(ESCAPED_FORMULA, "", cell.strip()) for cell in cells]):
            yield reader.line_num, cells


def _find_header(
    text: str, required: Sequence[str], optional: Sequence[str]
) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The separator is the one that splits some line into the required column names."""
    spellings = {_column_key(name): name for name in (*required, *optional)}
    candidates = []
    for separator in _SEPARATORS:
        lines = _lines(text, separator)
        with suppress(csv.Error):  # Quotation marks make no sense with the wrong separator.
            for _, cells in lines:
                header = [spellings.get(key, key) for key in map(_column_key, cells)]
                if set(required) <= set(header):
                    candidates.append((header, lines))
                    break
    if not candidates:
        raise InputError(
            f"no row has the column name{'s' * (len(required) > 1)} {', '.join(required)}. "
            "Add them as a header, separated by commas, semicolons or tabs."
        )
    return max(candidates, key=lambda candidate: len(candidate[0]))


def _rows(header: list[str], lines: Iterator[tuple[int, list[str]]], optional: Sequence[str]) -> Rows:
    if repeated := next((name for name in header if name and header.count(name) > 1), None):
        raise InputError(f"two columns are called {repeated!r}. Rename or remove one.")
    blank = dict.fromkeys([*filter(None, header), *optional], "")
    rows = {}
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotation marks around any cell that holds the separator."
            )
        if list(map(_column_key, cells)) != list(map(_column_key, header)):  # as when two tables are joined
            rows[line] = blank | {name: cell for name, cell in zip(header, cells, strict=False) if name}
    return rows


def parse_number(text: str, where: str) -> float:
    """Read a number with a decimal point or comma. `where` names the file, line and column for errors."""
    plain = text.strip().replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", plain):
        raise InputError(
            f"{where}: the comma in {text!r} may mark decimals or thousands. "
            f"Write {plain.replace(',', '.')} or {plain.replace(',', '')}."
        )
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d{1,2})?", plain):
        raise InputError(f"{where}: {text!r} is not a number. Write it like 12.5, without a unit.")
    return float(plain.replace(",", "."))


def parse_flag(text: str, where: str) -> bool:
    if text.casefold() not in _YES | _NO:
        raise InputError(f"{where}: {text!r} is neither yes nor no. Write one of those, or leave it blank.")
    return text.casefold() in _YES
