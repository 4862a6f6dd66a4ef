"""Draws each contender's rate in the cases that have peers."""

import statistics
from pathlib import Path

from matplotlib.figure import Figure

from benchmark.report import Results, number, rates_of, title

SHOWN = ("cached", "large", "cached-wide", "cached-narrow")
OURS, LIMIT, PEER = "#d9730d", "#c8ccd2", "#51708f"


def colour(name: str) -> str:
    if name.startswith("lumen-store"):
        return OURS
    return LIMIT if name.startswith(("flat map", "sequential read")) else PEER


def draw(results: Results, file: Path) -> None:
    shown = [results[name] for name in SHOWN if name in results]
    height = (len(shown) + 1) // 2
    figure = Figure(figsize=(13, 3.7 * height + 0.3), layout="constrained")
    for place, result in enumerate(shown, 1):
        axes = figure.add_subplot(height, 2, place)
        rates = {name: values for name, values in rates_of(result).items() if "fold" not in name}
        axes.barh(list(rates), list(map(statistics.median, rates.values())), color=list(map(colour, rates)))
        for y, values in enumerate(rates.values()):
            axes.hlines(y, min(values), max(values), color="black", linewidth=1)
            axes.text(max(values), y, f"  {number(statistics.median(values))}", va="center", fontsize=9)
        axes.set_title(title(result), loc="left", fontweight="bold", fontsize=11)
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    note = "Shuffled rows a second, in batches of 256: median and range. Grey bars are yardsticks."
    figure.supxlabel(note, fontsize=10)
    figure.savefig(file, dpi=110)
