"""What shmccl's work costs at a usual size and at ten times it. No peer takes part."""

import json
import statistics
from pathlib import Path

from .report import figure, markdown
from .runner import Document, output_of, show_progress

# Each kind of work of perf/peers/scaling.c, with its label and its usual size.
WORKS = {
    "messages": ("messages under two tags", 6000),
    "tags": ("tags", 3000),
    "group": ("calls in a group", 1000),
    "alive": ("subgroups alive", 100),
    "destroyed": ("subgroups made and destroyed", 100),
}
COLUMNS = {
    "wall_ms": "wall, ms",
    "cpu_ms": "CPU, ms",
    "memory_mib": "memory, MiB",
    "descriptors": "descriptors",
    "threads": "threads",
    "file_used_mib": "file used, MiB",
    "file_length_mib": "file length, MiB",
    "idle_percent": "idle CPU, %",
}


def measure(command: Path, work: str, count: int, rounds: int) -> Document:
    show_progress(f"scaling: {count} {WORKS[work][0]}")
    line = [str(command), "run", "-n", "2", str(command.with_name("scaling")), work, str(count)]
    runs = [json.loads(output_of(line, {})) for _ in range(rounds)]
    show_progress("")
    return {"work": work, "count": count} | {
        key: statistics.median(run[key] for run in runs) for key in COLUMNS
    }


def measure_all(command: Path, rounds: int) -> list[Document]:
    return [
        measure(command, work, usual * factor, rounds)
        for work, (_, usual) in WORKS.items()
        for factor in (1, 10)
    ]


def cell_text(row: Document, key: str) -> str:
    if key == "idle_percent" and row["work"] != "alive":
        return "-"
    return f"{row[key]:,.0f}" if key in ("descriptors", "threads") else figure(row[key])


def table_text(rows: list[Document]) -> str:
    lines = [["work", "count", *COLUMNS.values()]]
    lines += [
        [WORKS[row["work"]][0], f"{row['count']:,}", *(cell_text(row, key) for key in COLUMNS)]
        for row in rows
    ]
    return f"### Cost at ten times the size, for the costlier of 2 ranks\n\n{markdown(lines)}\n"
