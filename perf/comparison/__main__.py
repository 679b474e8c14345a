"""The command line of perf/compare."""

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from . import counts, report, scaling
from .contenders import KIB, MIB, Family, find_contenders
from .parts import PARTS
from .results import Table, Target
from .runner import Document, RunError, Runner

SIZES = [8, KIB, 64 * KIB, MIB, 25 * MIB, 256 * MIB]
BUSY_LOAD = 0.5
PART_NAMES = [*PARTS, "scaling"]


def read_sizes(text: str) -> list[int]:
    matches = [re.fullmatch(r"(\d+)([KMG]?)", item.upper()) for item in text.split(",")]
    sizes = [int(match[1]) << 10 * " KMG".index(match[2] or " ") for match in matches if match]
    if len(sizes) < len(matches) or any(size == 0 or size % 4 for size in sizes):
        raise argparse.ArgumentTypeError("it takes multiples of 4 bytes, such as 8,64K,25M")
    return sorted(set(sizes))


def reader_of(names: list[str]) -> Callable[[str], list[str]]:
    def read(text: str) -> list[str]:
        if not set(text.split(",")) <= set(names):
            raise argparse.ArgumentTypeError(f"it takes some of {','.join(names)}")
        return text.split(",")

    return read


def complete_counts(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    timing_options = (options.quick, options.rounds, options.defaults, options.conda, options.intel)
    if len(options.parts) > 1 or any(timing_options):
        parser.error("counts runs alone, and takes only --sizes, --boxes, --collectives and --out")
    options.sizes = options.sizes or counts.SIZES
    if options.sizes[0] < counts.LEAST_SIZE:
        parser.error(f"counts takes sizes of {counts.LEAST_SIZE} bytes or more")
    options.boxes = options.boxes or counts.BOXES
    options.collectives = options.collectives or counts.COLLECTIVES


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="perf/compare",
        description="Times shmccl beside Open MPI, MPICH, Intel MPI, Gloo and, given two GPUs, NCCL: "
        "in the same loop, on the same cores, in alternation. Installs and builds what it needs.",
        epilog="Example: perf/compare --quick all_reduce crowded",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"any of {', '.join(PART_NAMES)}; all by default. Or counts alone: the trips, calls and bytes "
        "of GPU calls on simulated boxes",
    )
    add("--quick", action="store_true", help="all_reduce only, to 25M, 3 rounds, --defaults; under a minute")
    add("--rounds", type=int, metavar="N", help="samples of each figure (9)")
    add(
        "--sizes",
        type=read_sizes,
        metavar="LIST",
        help="message sizes (8,1K,64K,1M,25M,256M; for counts 4K,16K,256K,1M,25M)",
    )
    for flag, names in (("--boxes", counts.BOXES), ("--collectives", counts.COLLECTIVES)):
        users = "counts" if flag == "--boxes" else "counts or collectives"
        add(flag, type=reader_of(names), metavar="LIST", help=f"for {users} ({', '.join(names)})")
    add("--defaults", action="store_true", help="do not search for the peers' best settings")
    add("--conda", action="store_true", help="add the newest Open MPI and MPICH from conda-forge")
    add("--intel", action="store_true", help="add Intel MPI from PyPI, which has a licence of its own")
    add("--out", type=Path, metavar="FOLDER", help="where the tables, JSON and plots go (build/compare)")
    add("--build", type=Path, required=True, help=argparse.SUPPRESS)
    add("--parse-only", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    for part in set(options.parts) - {*PART_NAMES, "counts"}:
        parser.error(f"there is no part {part}; choose from {', '.join(PART_NAMES)}, or counts")
    if "counts" in options.parts:
        complete_counts(parser, options)
    elif options.boxes or (options.collectives and "collectives" not in options.parts):
        parser.error("--boxes and --collectives are for counts; the second is for the part collectives too")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    options.parts = options.parts or (["all_reduce"] if options.quick else PART_NAMES)
    options.rounds = options.rounds or (3 if options.quick else 9)
    options.sizes = options.sizes or (SIZES[:-1] if options.quick else SIZES)
    options.out = options.out or options.build / "compare"
    return options


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} CPUs"


def compare(options: argparse.Namespace) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    tunes = not (options.defaults or options.quick)
    runner = Runner(find_contenders(options.build), options.rounds, 0.02 if options.quick else 0.05, tunes)
    runner.collectives = options.collectives
    if (load := os.getloadavg()[0]) > BUSY_LOAD * (os.cpu_count() or 1):
        runner.notes.append(f"The machine was busy at the start (load {load:.1f}), so the times mean less.")
    if not any((options.build / "mpi").glob("*")):
        runner.notes.append(
            "Only Debian's MPIs took part. --conda and --intel add others that are often faster."
        )
    caption = f"{describe_machine()}. Medians over {options.rounds} alternating rounds"
    texts: list[str] = []

    def emit(text: str) -> None:
        texts.append(text)
        print(text, flush=True)

    emit(f"{caption}; ± is half the interquartile range.\n")
    tables: list[Table] = []
    targets: list[Target] = []
    costs: list[Document] = []
    for part in options.parts:
        if part == "scaling":
            costs = scaling.measure_all(runner.contenders[0].program, options.rounds)
            emit(scaling.table_text(costs))
            continue
        runner.failed_defaults = 0
        new_tables, new_targets = PARTS[part](runner, options.sizes)
        # Without one peer's figures, "the fastest" may be the wrong one.
        if runner.failed_defaults:
            new_targets = [replace(target, is_complete=False) for target in new_targets]
        tables += new_tables
        targets += new_targets
        for table in new_tables:
            emit(report.table_text(table))
    if targets:
        emit(report.targets_text(targets))
    for note in runner.notes:
        emit(f"{note}\n")

    document = {
        "machine": describe_machine(),
        "rounds": options.rounds,
        "tables": [report.table_json(table) for table in tables],
        "targets": [report.target_json(target) for target in targets],
        "scaling": costs,
        "notes": runner.notes,
    }
    (options.out / "results.md").write_text("\n".join(texts))
    (options.out / "results.json").write_text(json.dumps(document, indent=2) + "\n")

    from .plot import draw  # --help must work before matplotlib is installed

    caption += ", each peer with its best settings." if tunes else ", with default settings."
    for table in tables:
        if table.unit == "us" and table.best(Family.OURS):
            draw(table, caption, options.out / f"{table.name}.png")
    print(f"The tables, JSON and plots are in {options.out}", file=sys.stderr)


def count(options: argparse.Namespace) -> None:
    options.out.mkdir(parents=True, exist_ok=True)
    rows = [
        counts.measure(options.build, collective, size, box)
        for collective in options.collectives
        for size in options.sizes
        for box in options.boxes
    ]
    print(counts.table_text(rows), end="")
    (options.out / "counts.md").write_text(counts.table_text(rows))
    (options.out / "counts.json").write_text(json.dumps(rows, indent=2) + "\n")


def main() -> None:
    options = read_options()
    try:
        if not options.parse_only:
            (count if options.parts == ["counts"] else compare)(options)
    except (RunError, OSError) as error:
        sys.exit(f"perf/compare: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
