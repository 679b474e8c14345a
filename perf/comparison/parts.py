"""The parts of a comparison. Each measures some tables, and judges them by the project's targets."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import geometric_mean

from .contenders import DEFAULT, MIB, MPIS, Family, told_to_yield
from .results import Table, Target, size_name
from .runner import Document, Job, Runner, output_of

Outcome = tuple[list[Table], list[Target]]
MEMORY_SIZES = [25 * MIB, 256 * MIB, 2560 * MIB]
MANY_RANKS = 8


def target(
    table: Table,
    measure: str,
    summary: Callable[[list[float]], float],
    ratios: Iterable[float],
    bound: float,
    is_upper_bound: bool = False,
) -> list[Target]:
    """None, if what it compares was not measured."""
    values = list(ratios)
    measure += f", {table.distance} cores" if table.distance else ""
    return [Target(measure, summary(values), bound, is_upper_bound, "x", table.is_complete)] if values else []


def against_mpi(table: Table, measure: str, bound: float) -> list[Target]:
    return target(table, f"{measure}, geometric mean", geometric_mean, table.ratios(MPIS).values(), bound)


def judge_all_reduce(table: Table) -> list[Target]:
    mpi = table.ratios(MPIS).values()
    gloo = table.ratios((Family.GLOO,)).values()
    floor = [ratio for size, ratio in table.ratios((Family.OURS,), Family.FLOOR).items() if size >= 25 * MIB]
    bf16 = table.ratios((Family.OURS_BF16,)).values()
    return [
        *against_mpi(table, "all-reduce against the fastest MPI", 3),
        *target(table, "all-reduce against the fastest MPI, worst size", min, mpi, 1.5),
        *target(table, "all-reduce against Gloo, worst size", min, gloo, 4),
        *target(table, "time over the floor's from 25 MiB, worst size", max, floor, 2, True),
        *target(table, "bfloat16's time over float32's, worst size", max, bf16, 1.3, True),
    ]


def all_reduce(runner: Runner, sizes: list[int]) -> Outcome:
    table = Table("all_reduce", "all-reduce, 2 ranks, in-place float32 sum", "us", sizes)
    contenders = runner.of(Family.OURS, Family.OURS_BF16, *MPIS, Family.GLOO, Family.FLOOR)
    tables = runner.time(table, Job(runner.binding(2)), contenders)
    return tables, [found for each in tables for found in judge_all_reduce(each)]


def collectives(runner: Runner, sizes: list[int]) -> Outcome:
    tables, targets = [], []
    for collective in runner.collectives or ("broadcast", "all_gather", "reduce_scatter"):
        # MPI's in-place reduce-scatter puts its result elsewhere. Each rank's shard has 16 bytes at least.
        job = Job(runner.binding(2), collective, is_in_place=collective != "reduce_scatter")
        whole = sizes if collective == "broadcast" else sorted({max(size, 32) for size in sizes})
        name = collective.replace("_", "-")
        title = f"{name}, 2 ranks, {'in place' if job.is_in_place else 'out of place'}, float32"
        for table in runner.time(Table(collective, title, "us", whole), job, runner.of(Family.OURS, *MPIS)):
            tables.append(table)
            bound = 1 if collective == "broadcast" else 1.2
            targets += against_mpi(table, f"{name} against the fastest MPI", bound)
    return tables, targets


def on_two_cores(runner: Runner, ranks: int) -> Job:
    first_cpus = (re.split("[,-]", cpus)[0] for cpus in runner.binding(2))
    return Job((",".join(first_cpus),) * ranks)


def crowded(runner: Runner, sizes: list[int]) -> Outcome:
    contenders = runner.of(Family.OURS) + [told_to_yield(mpi) for mpi in runner.of(Family.OPEN_MPI)]
    tables, targets = [], []
    for ranks in (4, MANY_RANKS):
        title = f"all-reduce, {ranks} ranks on 2 cores, Open MPI told to yield"
        tables += runner.time(
            Table(f"crowded_{ranks}", title, "us", sizes), on_two_cores(runner, ranks), contenders
        )
        targets += against_mpi(tables[-1], f"{ranks} ranks on 2 cores against Open MPI", 1.2)
    return tables, targets


def init(runner: Runner, _: list[int]) -> Outcome:
    def milliseconds(document: Document, _: Document) -> float:
        return float(document["init_us"] + document["destroy_us"]) / 1e3

    table = Table(
        "init", f"init and destroy, {MANY_RANKS} ranks (for shmccl, the second in the process)", "ms", [0]
    )
    entries = [(contender, DEFAULT, table.sizes) for contender in runner.of(Family.OURS, *MPIS)]
    runner.fill(table, runner.alternate(table.name, Job(runner.binding(MANY_RANKS)), entries, milliseconds))
    return [table], [Target(table.title, table.best(Family.OURS)[0], 50, is_upper_bound=True, unit=" ms")]


def memory(runner: Runner, _: list[int]) -> Outcome:
    """A process's peak cannot be reset, so each size has a run of its own."""
    picoseconds: dict[int, list[float]] = {size: [] for size in MEMORY_SIZES}

    def mebibytes(document: Document, timing: Document) -> float:
        if document["library"].startswith("shmccl"):
            size = document["rows"][0]["size"]
            picoseconds[size].append(timing["time_us"] * 1e6 / size)
        return float(document["peak_resident_bytes"] - document["buffer_bytes"]) / MIB

    table = Table(
        "memory", "all-reduce, 2 ranks, a rank's peak memory beside its buffer", "MiB", MEMORY_SIZES
    )
    entries = [(each, DEFAULT, [size]) for each in runner.of(Family.OURS, *MPIS) for size in MEMORY_SIZES]
    brief = replace(runner, rounds=min(runner.rounds, 3))
    runner.fill(table, brief.alternate(table.name, Job(runner.binding(2)), entries, mebibytes))
    held = table.best(Family.OURS)
    # The smallest message may fit a cache, so time is compared from the middle one.
    least, middle, most = MEMORY_SIZES
    slowdown = min(picoseconds[most]) / min(picoseconds[middle])
    return [table], [
        Target(
            f"memory at {size_name(most)} over that at {size_name(least)}",
            held[most] / held[least],
            1.1,
            True,
        ),
        Target(f"time a byte at {size_name(most)} over that at {size_name(middle)}", slowdown, 1.25, True),
    ]


def real_gpu_count(runner: Runner) -> int:
    probe = [str(runner.contenders[0].program), "bench", "--json", "--sizes", "0"]
    document = json.loads(output_of(probe, {}))
    return 0 if document["buffers"] == "host" or document["simulated"] else len(set(document["ranks"]))


def gpu(runner: Runner, sizes: list[int]) -> Outcome:
    count = real_gpu_count(runner)
    if count < 2 or not runner.of(Family.NCCL):
        cause = "NCCL was not found" if count >= 2 else f"it needs two real GPUs, and there are {count}"
        runner.notes.append(f"The comparison with NCCL was left out: {cause}.")
        return [], []
    table = Table("gpu", f"all-reduce, {count} GPUs, in-place float32 sum", "us", sizes)
    job = Job(runner.binding(count), buffers="--gpu")
    (table,) = runner.time(table, job, runner.of(Family.OURS, Family.NCCL))
    ratios = table.ratios((Family.NCCL,)).values()
    return [table], target(
        table, "all-reduce against NCCL at its best, geometric mean", geometric_mean, ratios, 1
    )


PARTS = {part.__name__: part for part in (all_reduce, collectives, crowded, init, memory, gpu)}
