"""How long each method of a comparison trains."""

from __future__ import annotations

from dataclasses import dataclass

from legonet.core.durations import spell_duration
from legonet.io.dataset import counted


@dataclass(frozen=True)
class Length:
    """For each fold. With none set, a method runs for its paper's epochs."""

    budget_s: float | None = None
    steps: int | None = None
    epochs: int | None = None

    def __str__(self) -> str:
        if self.budget_s:
            return spell_duration(self.budget_s)
        return counted(self.steps, "step") if self.steps else counted(self.epochs or 0, "epoch")

    @property
    def terms(self) -> str:
        """Of a comparison in which every method has this length."""
        if self == Length():
            return "at the epochs that the papers give each method"
        unit = "time" if self.budget_s else "steps" if self.steps else "epochs"
        return f"at equal {unit} ({self} for each method and fold)"

    def split(self, share: float) -> tuple[Length, Length]:
        """That share of it, and the rest. Neither has less than one step or epoch."""
        if self.budget_s:
            return Length(self.budget_s * share), Length(self.budget_s * (1 - share))
        unit, whole = ("steps", self.steps) if self.steps else ("epochs", self.epochs)
        if not whole:
            return self, self
        part = max(1, round(whole * share))
        return Length(**{unit: part}), Length(**{unit: max(1, whole - part)})
