"""The command line of perf/wires."""

import argparse
import json
import sys
from pathlib import Path
from statistics import fmean

from comparison.report import markdown

from . import runs
from .plot import draw

TASKS = {"Fashion-MNIST": runs.fashion_mnist, "distilgpt2": runs.distilgpt2}
# Host buffers are never coded losslessly, and the tests show that it changes no bit on GPUs.
TRAINED_WIRES = ("exact", "int8", "int4")
SEEDS = (1, 2, 3)
COUNTED = {"gradients": ("all_reduce", ("lossless", "int8", "int4")), "weights": ("broadcast", ("lossless",))}


def train(options: argparse.Namespace, task: str, wire: str, seed: int) -> runs.Result:
    folder = options.out / f"{task}-{options.steps}"
    result = folder / f"{wire}-{seed}.json"
    if not result.exists():
        print(f"Training {task} with {wire} and seed {seed}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        samples = folder if (wire, seed) == ("exact", SEEDS[0]) else None
        TASKS[task](options.build, wire, seed, options.steps, result, samples)
    return dict(json.loads(result.read_text()))


def loss_table(results: dict[str, dict[str, list[runs.Result]]]) -> str:
    rows = [["task", "wire", *(f"seed {seed}" for seed in SEEDS), "mean", "within exact's spread", "error"]]
    for task, wires in results.items():
        exact = [run["held_out"] for run in wires["exact"]]
        for wire, each in wires.items():
            finals = [run["held_out"] for run in each]
            verdict = "-" if wire == "exact" else "yes" if min(exact) <= fmean(finals) <= max(exact) else "NO"
            error = f"{max(run['error'] for run in each):.4f}" if "error" in each[0] else "-"
            rows.append([task, wire, *(f"{loss:.4f}" for loss in [*finals, fmean(finals)]), verdict, error])
    return markdown(rows)


def bytes_table(options: argparse.Namespace) -> str:
    rows = [["task", "bfloat16 data", "call", "wire", "bytes, against exact"]]
    for task in TASKS:
        for name, (collective, wires) in COUNTED.items():
            print(f"Counting the bytes of {task}'s {name}", file=sys.stderr)
            sample = options.out / f"{task}-{options.steps}" / name
            exact, *coded = (
                runs.count_bytes(options.build, wire, collective, sample) for wire in ("exact", *wires)
            )
            rows += [
                [task, name, collective, wire, f"{count / exact:.3f}"]
                for wire, count in zip(wires, coded, strict=True)
            ]
    return markdown(rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="perf/wires", allow_abbrev=False)
    parser.add_argument("--steps", type=int, default=200, metavar="N")
    parser.add_argument("--out", type=Path, metavar="FOLDER")
    parser.add_argument("--build", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be 1 or more")
    options.out = options.out or options.build / "wires"
    results = {
        task: {wire: [train(options, task, wire, seed) for seed in SEEDS] for wire in TRAINED_WIRES}
        for task in TASKS
    }
    draw(results, options.out / "wires.png")
    text = (
        f"Final held-out loss\n\n{loss_table(results)}\n\nCounts from simulation\n\n{bytes_table(options)}\n"
    )
    (options.out / "results.md").write_text(text)
    print(text, end="")


main()
