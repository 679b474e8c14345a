"""Draws each wire's training loss beside the exact wire's, and the held-out loss of every seed."""

from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from .runs import Result

COLOURS = {"exact": "#0072b2", "int8": "#e69f00", "int4": "#cc79a7"}
POINTS = 20


def draw(results: dict[str, dict[str, list[Result]]], path: Path) -> None:
    figure = Figure(figsize=(10, 3.2 * len(results)), layout="constrained")
    rows = figure.subplots(len(results), 2, width_ratios=(2, 1))
    for (curves, finals), (task, wires) in zip(rows, results.items(), strict=True):
        for place, (wire, runs) in enumerate(wires.items()):
            means = [fmean(losses) for losses in zip(*(run["losses"] for run in runs), strict=True)]
            window = max(1, len(means) // POINTS)
            ends = range(window, len(means) + 1, window)
            smoothed = [fmean(means[end - window : end]) for end in ends]
            curves.plot(ends, smoothed, label=wire, color=COLOURS[wire], linewidth=4 if place == 0 else 1.3)
            finals.plot([wire] * len(runs), [run["held_out"] for run in runs], "o", color=COLOURS[wire])
        exact = [run["held_out"] for run in wires["exact"]]
        finals.axhspan(min(exact), max(exact), color=COLOURS["exact"], alpha=0.12)
        finals.margins(0.25)
        finals.set_title("Final held-out loss of each seed", loc="left", fontsize="medium")
        curves.set_title(f"{task}: training loss, mean of the seeds", loc="left", fontsize="medium")
        curves.set_xlabel("step")
        curves.legend(frameon=False)
        for axes in (curves, finals):
            axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)
