"""The page of a pretraining run."""

from typing import Any

import pandas as pd
from numpy.typing import NDArray

from legonet.report import charts
from legonet.report.accuracy import TrainingStory
from legonet.report.figures import PAGE_MM, Picture, inline, new_figure
from legonet.report.page import Section, render_page

_NEXT_STEP = "To use it, run: legonet train DATA --init THIS_FOLDER --out NEW_FOLDER"


def _triptych(preview: NDArray[Any]) -> Picture:
    with new_figure(PAGE_MM, 62) as figure:
        titles = ("Input", "Corrupted", "Reconstruction")
        for axes, image, title in zip(figure.subplots(1, 3), preview, titles, strict=True):
            axes.imshow(image, cmap="gray", origin="lower", vmin=preview[0].min(), vmax=preview[0].max())
            axes.set_title(title)
            axes.set_axis_off()
    caption = "The middle slice of one augmented training sample, laid out as the network sees it."
    return inline(figure, caption, "pretraining")


def pretraining_report(sentence: str, story: TrainingStory, preview: NDArray[Any]) -> str:
    """`preview` holds three slices: the input, its corruption, and what the network made of that."""
    plan = pd.DataFrame(story.plan, columns=["Setting", "Value", "Reason"], dtype=object)
    sections = [
        Section("What the network learnt to do", figures=[_triptych(preview)]),
        Section("Learning curve", figures=[charts.learning_curve(story.curve)]),
        Section("The plan", table=plan),
        Section("Methods", story.methods),
    ]
    return render_page(
        "sections.html", title="Pretraining", sentence=sentence, caveats=[_NEXT_STEP], sections=sections
    )
