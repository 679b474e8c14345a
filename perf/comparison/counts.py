"""What one call costs in trips, calls and bytes, as the simulator counts them. Nothing here is a time."""

import json
from pathlib import Path

from .report import markdown
from .results import size_name
from .runner import Document, RunError, output_of, show_progress

COLLECTIVES = ["all_reduce", "all_gather", "reduce_scatter", "broadcast"]
SIZES = [4 << 10, 16 << 10, 256 << 10, 1 << 20, 25 << 20]
BOXES = ["2x4090", "4x4090", "8x4090", "4x3090-nvlink", "4x4090-slow-reads", "4x4090-x4"]
LEAST_SIZE = 128  # a shard of 16 bytes for each of 8 GPUs
COUNTS = {
    "link_trips": "trips",
    "system_fences": "fences",
    "runtime_calls": "calls",
    "launches": "launches",
}
VOLUMES = {"bytes_up": "up, S", "bytes_down": "down, S"}
CAPTION = (
    "Counts on simulated boxes, not times: the second of two equal float32 calls, and the most of any GPU.\n"
    "S is the size of the larger buffer. Fences are system fences, and calls are those of the CUDA runtime."
)


def measure(build: Path, collective: str, size: int, box: str) -> Document:
    show_progress(f"counts: {collective} of {size_name(size)} on {box}")
    gpusim, shmccl, counts = (str(build / "bin" / name) for name in ("gpusim", "shmccl", "counts"))
    line = [gpusim, "--box", box, "--set", "count_trips=on", "--"]
    line += [shmccl, "run", counts, collective, str(size)]
    try:
        counted: Document = json.loads(output_of(line, {}))
    except RunError as error:
        raise RunError(f"{collective} of {size_name(size)} on {box}: {error}") from error
    finally:
        show_progress("")
    return {"collective": collective, "size": size, "box": box} | counted


def plan_name(plan: str) -> str:
    return "LL" if "travel with its flag" in plan else plan.partition(",")[0]


def table_text(rows: list[Document]) -> str:
    lines = [["collective", "S", "box", "plan", *COUNTS.values(), *VOLUMES.values()]]
    lines += [
        [
            row["collective"],
            size_name(row["size"]),
            row["box"],
            plan_name(row["plan"]),
            *(f"{row[key]:,}" for key in COUNTS),
            *(f"{row[key] / row['bytes']:.2f}" for key in VOLUMES),
        ]
        for row in rows
    ]
    return f"{CAPTION}\n\n{markdown(lines)}\n"
