"""What `measure` does with one case."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from legonet.analysis.measure import Measurement, RadiomicsSettings, measure_case
from legonet.api._mask_reader import MaskReader
from legonet.api._saved import file_stem, saved_or_made
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.core.image import Mask, Volume
from legonet.io import write_mask
from legonet.io.cases import Case
from legonet.io.keys import input_key, source_key
from legonet.io.levels import Levels
from legonet.io.mesh import surface_mesh
from legonet.io.reviews import Review, mask_key
from legonet.io.sources import MaskSource, blaming, describe

MESHES, TRAINING_LABELS = "meshes", "training-labels"


@dataclass(frozen=True, kw_only=True)
class MeasureJob:
    cases: dict[str, Case]
    reader: MaskReader
    protocol: str
    mask_is: str | None
    levels: dict[str, Levels]
    review: Review | None
    radiomics: RadiomicsSettings
    channel: int | None
    mesh: bool
    training_labels: bool

    def verdict(self, name: str) -> str:
        """What the review made of a case that is measured."""
        if self.review and name in self.review.edited:
            return "corrected"
        return "accepted" if self.review and name in self.review.decisions else "undecided"

    def _source(self, name: str) -> MaskSource:
        source = self.cases[name].mask
        assert source is not None
        if self.review and name in self.review.edited:
            return self.review.edited[name]
        if self.review and name in self.review.decisions and self.review.mask_keys[name] != mask_key(source):
            raise InputError(
                f"{describe(source)} is not the mask that was accepted in the review. "
                "Give the masks that `legonet review` was given, or review these."
            )
        return source

    def _measured(self, name: str) -> tuple[Volume | None, Mask, Measurement]:
        case, source = self.cases[name], self._source(name)
        scan, (mask,) = self.reader.together(case, [source], with_scan=True)
        with blaming(case.scans[0] if case.scans else source):
            if scan is not None and self.channel is not None:
                if not 0 <= self.channel < len(scan.data):
                    raise InputError(
                        f"--channel {self.channel} is not one of its channels, 0 to {len(scan.data) - 1}."
                    )
                modality = case.modalities[self.channel] if len(case.modalities) > 1 else scan.modality
                scan = replace(scan, data=scan.data[self.channel], modality=modality)
            options: dict[str, Any] = {"mask_is": self.mask_is, "levels": self.levels.get(name)}
            return scan, mask, measure_case(mask, scan, self.protocol, radiomics=self.radiomics, **options)

    def regions(self, name: str, label: int) -> tuple[Volume | None, Mask]:
        """The scan, and what was measured in it."""
        without_features = {"radiomics": "rima" if self.mask_is else "volume"}.get(
            self.protocol, self.protocol
        )
        scan, mask, measurement = replace(self, protocol=without_features)._measured(name)
        return scan, measurement.regions(label, mask)

    def result(self, name: str, folder: OutputFolder | None) -> dict[str, Any]:
        """The case's rows and profiles, and the files that were written for it."""
        if folder is None:
            return self._made(name, None)
        inputs = [input_key(self.cases[name]), source_key(self._source(name)), self.cases[name].modalities]
        choices = [self.levels.get(name), self.reader.names, self.mesh, self.training_labels]
        return saved_or_made(folder, name, [inputs, choices], partial(self._made, name, folder))

    def _made(self, name: str, folder: OutputFolder | None) -> dict[str, Any]:
        scan, mask, measurement = self._measured(name)
        notes = "; ".join(dict.fromkeys([*(scan.notes if scan else ()), *mask.notes]))
        stem = file_stem(name)
        files: dict[str, Any] = {}
        for label, found in measurement.findings.items():
            if self.mesh and (part := found.measured):
                files[f"{MESHES}/{stem}_label{label}.stl"] = surface_mesh(part.inside, part.grid).to_stl()
        # An empty label would teach a model that the artery is absent.
        if self.training_labels and any(found.parts for found in measurement.findings.values()):
            grown = measurement.training_label(mask)
            files[f"{TRAINING_LABELS}/{stem}.nii.gz"] = partial(write_mask, grown, like=scan)
        # Where the user has edited a file, the new one has another name.
        written = (
            [folder.write(*file).relative_to(folder.path).as_posix() for file in files.items()]
            if folder
            else []
        )
        return {
            "rows": [row | {"notes": notes} for row in measurement.rows],
            "profiles": [
                {"label": label} | {column: values.tolist() for column, values in profile.items()}
                for label, profile in measurement.profiles.items()
            ],
            "files": written,
        }
