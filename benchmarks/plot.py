"""Draw docs/dice-against-time.png from the table of that name in docs/benchmarks.md."""

from pathlib import Path

import pandas as pd

from legonet.report.figures import GREY, PAGE_MM, PALETTE, new_figure

DOCS = Path(__file__).parents[1] / "docs"
STYLES = {
    "legonet, two cores": {"color": PALETTE[0], "marker": "o"},
    "nnU-Net, an H100": {"color": PALETTE[1], "marker": "s"},
}
TICKS = {60: "1 min", 300: "5 min", 1800: "30 min"}

section = (DOCS / "benchmarks.md").read_text("utf-8").split("\n## ")[1]
header, _, *rows = (
    [cell.strip() for cell in line.split("|")[1:-1]] for line in section.split("\n") if line.startswith("|")
)
table = pd.DataFrame(rows, columns=header).replace("", None).ffill()
table[["Seconds", "Dice"]] = table[["Seconds", "Dice"]].replace(",", "", regex=True).astype(float)

with new_figure(PAGE_MM, 62) as figure:
    for axes, data in zip(figure.subplots(1, 2), ("Hippocampus", "ACDC"), strict=True):
        runs = dict(list(table[table["Data"] == data].groupby("Trainer")))
        for trainer, style in STYLES.items():
            axes.plot(runs[trainer]["Seconds"], runs[trainer]["Dice"], label=trainer, markersize=5, **style)
        far_below = runs["nnU-Net, two cores"].iloc[0]
        note = f"nnU-Net on two cores: {far_below['Dice']:.3f} after {far_below['Seconds'] / 60:.0f} min"
        axes.text(0.98, 0.03, note, transform=axes.transAxes, ha="right", color=GREY)
        axes.set(xscale="log", xlim=(45, 2400), title=data, xlabel="Wall time", ylabel="Dice")
        axes.set_xticks(list(TICKS), list(TICKS.values()))
        axes.minorticks_off()
        axes.margins(y=0.2)
        axes.grid()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(DOCS / "dice-against-time.png", dpi=150)
