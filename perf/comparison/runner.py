"""Runs the contenders in turn, under one binding, and collects their samples."""

import json
import os
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .contenders import DEFAULT, Contender, Family, Variant
from .distance import Distance, Hops, find_distances, had_advantage
from .results import Cell, Series, Table

PIN = Path(__file__).with_name("pin")
SECONDS_A_RUN = 600
FINALISTS = 2  # one short run is too noisy to pick a single best setting
LEAST_SORTED_ROUNDS = 3  # with fewer, too few samples would be left at each distance
OURS = (Family.OURS, Family.OURS_BF16)

Document = dict[str, Any]  # what `bench --json` prints


class RunError(Exception):
    pass


@dataclass(frozen=True)
class Job:
    binding: tuple[str, ...]  # each rank's CPUs
    collective: str = "all_reduce"
    is_in_place: bool = True
    buffers: str = "--host"

    @property
    def is_pair(self) -> bool:
        """Two ranks on host buffers, whose time follows the distance between their cores."""
        return len(self.binding) == 2 and self.buffers == "--host"


@dataclass(frozen=True)
class Sample:
    contender: Contender
    variant: Variant
    size: int
    figure: float
    hops: Hops


Entry = tuple[Contender, Variant, list[int]]
Figure = Callable[[Document, Document], float]  # from a whole document, and the timing of one of its rows


def time_of(_: Document, timing: Document) -> float:
    return float(timing["time_us"])


def output_of(command: list[str], environment: dict[str, str]) -> str:
    # A launcher that is asked to end takes its ranks along; one that is killed may not.
    limited = ["timeout", "--foreground", "--kill-after=20", str(SECONDS_A_RUN), *command]
    run = subprocess.run(
        limited, env=os.environ | environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if run.returncode != 0:
        lines = [line for line in run.stderr.splitlines() if any(letter.isalpha() for letter in line)]
        raise RunError(lines[0] if lines else f"exit status {run.returncode}")
    return run.stdout


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


@dataclass
class Runner:
    contenders: list[Contender]
    rounds: int
    seconds: float  # of each sample
    tries_variants: bool
    notes: list[str] = field(default_factory=list)
    versions: dict[Path, str] = field(default_factory=dict)
    failed_defaults: int = 0
    collectives: list[str] | None = None  # those of the part with that name; None for all

    def of(self, *families: Family) -> list[Contender]:
        return [contender for contender in self.contenders if contender.family in families]

    def binding(self, ranks: int) -> tuple[str, ...]:
        """The CPUs that `shmccl run` gives each rank."""
        script = "echo $RANK $(grep Cpus_allowed_list /proc/self/status)"
        command = [str(self.contenders[0].program), "run", "--tag", "-n", str(ranks), "sh", "-c", script]
        lines = [line.split() for line in output_of(command, {}).splitlines()]
        return tuple(words[-1] for words in sorted(lines, key=lambda words: int(words[1])))

    def run(self, contender: Contender, variant: Variant, job: Job, sizes: list[int]) -> Document | None:
        """One run. A peer that fails gets a note and no figure."""
        command = [*contender.launcher, "-n", str(len(job.binding)), str(PIN), "/".join(job.binding)]
        command += [str(contender.program), "bench", job.collective, job.buffers, "--json", "--average", "3"]
        command += ["--place", "in" if job.is_in_place else "out", "--time", str(self.seconds)]
        command += ["--sizes", ",".join(map(str, sizes)), *contender.arguments]
        try:
            output = output_of(command, variant.environment)
            # Some libraries log to stdout.
            document: Document = json.JSONDecoder().raw_decode(output, output.index('{\n  "library"'))[0]
        except (RunError, ValueError) as error:
            note = f"{contender.program.name} ({variant.name}) failed in {job.collective}: {error}"
            if contender.family in OURS:
                raise RunError(note) from error
            self.failed_defaults += variant is DEFAULT
            if note not in self.notes:
                self.notes.append(note)
            return None
        self.versions[contender.program] = document["library"]
        return document

    def label(self, contender: Contender) -> str:
        return contender.family.value if contender.family in OURS else self.versions[contender.program]

    def sample(self, entry: Entry, job: Job, figure: Figure = time_of) -> list[Sample]:
        contender, variant, sizes = entry
        document = self.run(contender, variant, job, sizes)
        if not document:
            return []
        timings = (row["in_place"] or row["out_of_place"] for row in document["rows"])
        return [
            Sample(contender, variant, size, figure(document, timing), tuple(timing["hop_us"]))
            for size, timing in zip(sizes, timings, strict=True)
        ]

    def shortlist(self, contender: Contender, job: Job, sizes: list[int]) -> list[Entry]:
        """The sizes at which each variant is worth timing in earnest. The default is, at all."""
        trials: list[Sample] = []
        for variant in contender.variants if self.tries_variants else ():
            served = [size for size in sizes if size <= variant.most_bytes]
            if served and variant.collective in (None, job.collective):
                show_progress(f"{job.collective}: trying {contender.family.value}, {variant.name}")
                trials += self.sample((contender, variant, served), job)
        chosen: dict[Variant, list[int]] = {DEFAULT: sizes}
        for trial in trials:
            winners = [other for other in trials if other.size == trial.size and other.figure < trial.figure]
            place = sum(not (job.is_pair and had_advantage(other.hops, trial.hops)) for other in winners)
            if place < FINALISTS or trial.variant.is_finalist:
                chosen.setdefault(trial.variant, []).append(trial.size)
        return [(contender, variant, served) for variant, served in chosen.items()]

    def alternate(self, name: str, job: Job, entries: list[Entry], figure: Figure = time_of) -> list[Sample]:
        samples = []
        for number in range(self.rounds):
            for entry in entries[:: -1 if number % 2 else 1]:
                show_progress(f"{name}: round {number + 1} of {self.rounds}, {entry[0].family.value}")
                samples += self.sample(entry, job, figure)
        show_progress("")
        return samples

    def top_up(
        self, job: Job, entries: list[Entry], distances: list[Distance], samples: list[Sample]
    ) -> None:
        """Runs again what has too few samples at some distance, in fewer rounds than there have been."""
        for _ in range(self.rounds - 1):
            counts = Counter(
                (sample.contender, sample.variant, sample.size, distance)
                for sample in samples
                for distance in distances
                if distance.holds(sample.hops)
            )
            for contender, variant, sizes in entries:
                least = {
                    size: min(counts[contender, variant, size, at] for at in distances) for size in sizes
                }
                if short := [size for size in sizes if least[size] < self.rounds / 3]:
                    show_progress(f"{job.collective}: topping up {contender.family.value}")
                    samples += self.sample((contender, variant, short), job)
        show_progress("")

    def fill(self, table: Table, samples: list[Sample]) -> Table:
        """Each contender gets a series for its default and its best."""
        cells: dict[Contender, dict[Variant, dict[int, Cell]]] = defaultdict(lambda: defaultdict(dict))
        for sample in samples:
            row = cells[sample.contender][sample.variant]
            row.setdefault(sample.size, Cell([], sample.variant.name)).samples.append(sample.figure)
        order = [contender.program for contender in self.contenders]
        for contender in sorted(cells, key=lambda each: (order.index(each.program), each.arguments)):
            rows = cells[contender]
            if DEFAULT in rows:
                table.series.append(Series(self.label(contender), contender.family, rows[DEFAULT]))
            if rows.keys() - {DEFAULT}:
                table.series.append(
                    Series(f"{self.label(contender)}, tuned", contender.family, best_of(rows))
                )
        return table

    def time(self, table: Table, job: Job, contenders: list[Contender]) -> list[Table]:
        """One table for each distance that the cores had."""
        entries = [entry for contender in contenders for entry in self.shortlist(contender, job, table.sizes)]
        samples = self.alternate(table.name, job, entries)
        sorts = job.is_pair and self.rounds >= LEAST_SORTED_ROUNDS
        distances = find_distances([sample.hops for sample in samples] if sorts else [])
        self.top_up(job, entries, distances, samples)
        tables = []
        for distance in distances:
            kept = [sample for sample in samples if distance.holds(sample.hops)]
            tables.append(self.fill(table.at(distance), kept))
            tables[-1].is_complete = cells_of(kept) == cells_of(samples)
        return tables


def cells_of(samples: list[Sample]) -> set[tuple[Contender, Variant, int]]:
    return {(sample.contender, sample.variant, sample.size) for sample in samples}


def best_of(rows: dict[Variant, dict[int, Cell]]) -> dict[int, Cell]:
    best: dict[int, Cell] = {}
    for row in rows.values():
        for size, cell in row.items():
            if size not in best or cell.median < best[size].median:
                best[size] = cell
    return best
