"""Agreement in a protocol's measurements, for `evaluate` and `agree`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from legonet.analysis.reliability import measurement_agreement, paired_values
from legonet.api._mask_sets import Scored, levels_of
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.core.image import Mask, Volume
from legonet.core.tables import to_csv
from legonet.io.cases import Case
from legonet.io.levels import Levels
from legonet.io.sources import PathLike
from legonet.report.agreement import measurements_section
from legonet.report.page import Section


@dataclass(frozen=True)
class Measuring:
    protocol: str
    mask_is: str | None
    levels: Mapping[str, Levels]
    headlines: tuple[str, ...]

    @classmethod
    def of(
        cls,
        protocol: str | None,
        mask_is: str | None,
        levels: PathLike | None,
        cases: Mapping[str, Case],
    ) -> Measuring | None:
        """Check the options before any voxel is read. None if there is nothing to measure."""
        if protocol is None:
            if mask_is or levels:
                raise InputError("--mask-is and --levels belong to a protocol. Add --protocol NAME.")
            return None
        from legonet.analysis.measure import HEADLINES, check_protocol

        check_protocol(protocol, mask_is, has_scans=any(case.scans for case in cases.values()))
        return cls(protocol, mask_is, levels_of(levels, cases), HEADLINES[protocol])

    @property
    def needs_scan(self) -> bool:
        return self.protocol in ("rima", "radiomics")

    def rows(
        self, case: str, masks: Mapping[str, Mask], scan: Volume | None, labels: Mapping[int, str]
    ) -> list[dict[str, Any]]:
        """A row for each source's mask, label and measure."""
        from legonet.analysis.measure import measure_case

        options: dict[str, Any] = {"mask_is": self.mask_is, "levels": self.levels.get(case), "labels": labels}
        return [
            {"case": case, "source": source, "label": row["label"], "name": row["name"]}
            | {"measure": measure, "value": row[measure]}
            for source, mask in (masks.items() if labels else ())
            for row in measure_case(mask, scan if self.needs_scan else None, self.protocol, **options).rows
            for measure in self._measures(row)
        ]

    def _measures(self, row: Mapping[str, Any]) -> Sequence[str]:
        if self.protocol != "radiomics":
            return self.headlines
        features = (name for name, value in row.items() if isinstance(value, float) and math.isfinite(value))
        return list(dict.fromkeys([*self.headlines, *features]))


def compare_measurements(
    measuring: Measuring | None,
    done: Mapping[str, Scored],
    patients: Mapping[str, int],
    pairs: Sequence[tuple[str, str]],
    folder: OutputFolder | None,
) -> tuple[pd.DataFrame | None, list[Section]]:
    """The table of bias, limits and ICC. Given a folder, its files are written and its section is made."""
    measured = pd.DataFrame(row | {"patient": patients[name]} for name in done for row in done[name].measured)
    if measuring is None or measured.empty:
        return None, []
    table = measurement_agreement(measured, pairs)
    if folder is None or table.empty:
        return table, []
    folder.write("measurement_values.csv", to_csv(measured))
    folder.write("measurement_agreement.csv", to_csv(table))
    values = {pair: paired_values(measured, *pair) for pair in pairs}
    shown = table[table["measure"].isin(measuring.headlines)]
    return table, [measurements_section(measuring.protocol, shown, values)]
