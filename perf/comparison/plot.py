"""Draws one table: the times, and how much longer each peer takes at its best."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from .contenders import Family
from .results import Table, size_name

# The colours stay apart for colour-blind readers too.
STYLES: dict[Family, dict[str, Any]] = {
    Family.OURS: {"color": "#0072b2", "marker": "o", "linewidth": 2.5, "zorder": 3},
    Family.OPEN_MPI: {"color": "#e69f00", "marker": "s"},
    Family.MPICH: {"color": "#009e73", "marker": "^"},
    Family.INTEL_MPI: {"color": "#56b4e9", "marker": "P"},
    Family.GLOO: {"color": "#cc79a7", "marker": "D"},
    Family.NCCL: {"color": "#d55e00", "marker": "v"},
    Family.FLOOR: {"color": "#777777", "linestyle": ":"},
}


def draw_lines(axes: Any, table: Table, lines: dict[Family, dict[int, float]], unit: str) -> None:
    for family, values in lines.items():
        sizes = sorted(values)
        if sizes:
            places = [table.sizes.index(size) for size in sizes]
            axes.plot(places, [values[size] for size in sizes], label=family.value, **STYLES[family])
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}{unit}"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.set_xticks(range(len(table.sizes)), map(size_name, table.sizes))
    axes.grid(axis="y", alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def draw(table: Table, caption: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    draw_lines(left, table, {family: table.best(family) for family in STYLES}, "")
    left.set_title("Microseconds a call (lower is better)", loc="left", fontsize="medium")
    left.legend(frameon=False)

    ratios = {family: table.ratios((family,)) for family in STYLES}
    del ratios[Family.FLOOR]
    draw_lines(right, table, ratios, "x")
    low, high = right.get_ylim()
    right.set_yticks(
        [tick for decade in range(-1, 5) for step in (1, 2, 5) if low <= (tick := step * 10**decade) <= high]
    )
    right.set_title("Time as a multiple of shmccl's", loc="left", fontsize="medium")

    figure.suptitle(table.title[0].upper() + table.title[1:], fontweight="bold")
    figure.supxlabel(caption, fontsize="small", color="#555555")
    figure.savefig(path, dpi=130)
