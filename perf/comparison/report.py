"""A comparison as Markdown tables that also read well on a terminal, and as JSON."""

from typing import Any

from .contenders import MPIS, Family
from .results import Cell, Table, Target, size_name

RATIO_ROWS = {"fastest MPI / shmccl": MPIS, "Gloo / shmccl": (Family.GLOO,), "NCCL / shmccl": (Family.NCCL,)}


def figure(value: float) -> str:
    decimals = 0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3
    return f"{value:,.{decimals}f}"


def markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for first, *rest in (rows[0], rule, *rows[1:]):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def cell_text(cell: Cell | None) -> str:
    return f"{figure(cell.median)} ±{cell.spread:3.0%}" if cell else "-"


def table_text(table: Table) -> str:
    rows = [[table.unit, *(size_name(size) if size else "median" for size in table.sizes)]]
    rows += [
        [series.label, *(cell_text(series.cells.get(size)) for size in table.sizes)]
        for series in table.series
    ]
    for label, families in RATIO_ROWS.items():
        if table.unit != "MiB" and (ratios := table.ratios(families)):
            rows.append(
                [label, *(f"{figure(ratios[size])}x" if size in ratios else "-" for size in table.sizes)]
            )
    counts = [len(cell.samples) for series in table.series for cell in series.cells.values()] or [0]
    return f"### {table.title}\n\n{markdown(rows)}\n\n{min(counts)} to {max(counts)} samples a figure.\n"


def targets_text(targets: list[Target]) -> str:
    rows = [["measure", "measured", "target", "met"]]
    for target in targets:
        bound = f"{'at most' if target.is_upper_bound else 'at least'} {target.bound:g}{target.unit}"
        verdict = "yes" if target.is_met else "NO" if target.is_complete else "not all measured"
        rows.append([target.measure, figure(target.value) + target.unit, bound, verdict])
    return f"### Targets\n\n{markdown(rows)}\n"


def table_json(table: Table) -> dict[str, Any]:
    series = {
        series.label: [
            {"size": size, "median": cell.median, "spread": cell.spread, **vars(cell)}
            for size, cell in sorted(series.cells.items())
        ]
        for series in table.series
    }
    return {"name": table.name, "title": table.title, "unit": table.unit, "series": series}


def target_json(target: Target) -> dict[str, Any]:
    return {**vars(target), "unit": target.unit.strip(), "is_met": target.is_met}
