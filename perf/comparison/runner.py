"""Runs the contenders in turn, under one binding, and collects their samples."""

import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .contenders import DEFAULT, Contender, Family, Variant
from .results import Cell, Series, Table

PIN = Path(__file__).with_name("pin")
SECONDS_A_RUN = 600
FINALISTS = 2  # one short run is too noisy to pick a single best setting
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


def times_of(document: Document, sizes: list[int]) -> dict[int, float]:
    halves = (row["in_place"] or row["out_of_place"] for row in document["rows"])
    return {size: half["time_us"] for size, half in zip(sizes, halves, strict=True)}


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

    def shortlist(self, contender: Contender, job: Job, sizes: list[int]) -> dict[Variant, list[int]]:
        """The sizes at which each variant is worth timing in earnest. The default is, at all."""
        trials: dict[int, list[tuple[float, Variant]]] = defaultdict(list)
        for variant in contender.variants if self.tries_variants else ():
            served = [size for size in sizes if size <= variant.most_bytes]
            if served and variant.collective in (None, job.collective):
                show_progress(f"{job.collective}: trying {contender.family.value}, {variant.name}")
                document = self.run(contender, variant, job, served)
                for size, time in times_of(document, served).items() if document else ():
                    trials[size].append((time, variant))
        chosen: dict[Variant, list[int]] = {DEFAULT: sizes}
        for size in sizes:
            for _, variant in sorted(trials[size], key=lambda trial: trial[0])[:FINALISTS]:
                chosen.setdefault(variant, []).append(size)
        return chosen

    def fill(
        self,
        table: Table,
        job: Job,
        entries: list[tuple[Contender, Variant, list[int]]],
        figures: Callable[[Document, list[int]], dict[int, float]],
    ) -> Table:
        """Runs the entries in alternation. Each contender gets a series for its default and its best."""
        cells: dict[Contender, dict[Variant, dict[int, Cell]]] = {entry[0]: {} for entry in entries}
        for number in range(self.rounds):
            for contender, variant, sizes in entries[:: -1 if number % 2 else 1]:
                show_progress(f"{table.name}: round {number + 1} of {self.rounds}, {contender.family.value}")
                document = self.run(contender, variant, job, sizes)
                for size, figure in figures(document, sizes).items() if document else ():
                    row = cells[contender].setdefault(variant, {})
                    row.setdefault(size, Cell([], variant.name)).samples.append(figure)
        show_progress("")
        for contender, rows in cells.items():
            if DEFAULT in rows:
                table.series.append(Series(self.label(contender), contender.family, rows[DEFAULT]))
            if rows.keys() - {DEFAULT}:
                table.series.append(
                    Series(f"{self.label(contender)}, tuned", contender.family, best_of(rows))
                )
        return table

    def time(self, table: Table, job: Job, contenders: list[Contender]) -> Table:
        entries = [
            (contender, variant, sizes)
            for contender in contenders
            for variant, sizes in self.shortlist(contender, job, table.sizes).items()
        ]
        return self.fill(table, job, entries, times_of)


def best_of(rows: dict[Variant, dict[int, Cell]]) -> dict[int, Cell]:
    best: dict[int, Cell] = {}
    for row in rows.values():
        for size, cell in row.items():
            if size not in best or cell.median < best[size].median:
                best[size] = cell
    return best
