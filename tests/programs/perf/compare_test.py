"""The arithmetic of perf/compare on made-up times, and one short run with the real peers."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from comparison import parts, scaling
from comparison.contenders import MIB, Contender, Family, Variant, find_contenders
from comparison.results import Cell
from comparison.runner import Document, Job, Runner

BUILD = Path(os.environ["BUILD_DIR"])
SIZES = [8, 25 * MIB]
TIMES: dict[tuple[str, str], list[float]] = {
    ("ours", "default"): [1, 100],
    ("open mpi", "default"): [4, 900],
    ("open mpi", "good when large"): [9, 800],
    ("open mpi", "bad"): [50, 5000],
    ("open mpi", "worse"): [60, 6000],
    ("mpich", "default"): [2, 1000],
    ("floor", "default"): [0.1, 40],
}


class MadeUpRunner(Runner):
    def __init__(self) -> None:
        variants = tuple(Variant(name) for name in ("bad", "worse", "good when large"))
        contenders = [
            Contender(Family.OURS, Path("ours"), ()),
            Contender(Family.OPEN_MPI, Path("open mpi"), (), variants),
            Contender(Family.MPICH, Path("mpich"), ()),
            Contender(Family.FLOOR, Path("floor"), ()),
        ]
        super().__init__(contenders, rounds=3, seconds=0, tries_variants=True)
        self.versions = {contender.program: contender.program.name for contender in contenders}
        self.runs: list[tuple[str, str]] = []

    def binding(self, ranks: int) -> tuple[str, ...]:
        return ("0",) * ranks

    def run(self, contender: Contender, variant: Variant, job: Job, sizes: list[int]) -> Document:
        self.runs.append((contender.program.name, variant.name))
        times = dict(zip(SIZES, TIMES[self.runs[-1]], strict=True))
        slowness = 3 if self.is_far() else 1
        hops = [0.05 * slowness] * 2
        return {"rows": [{"in_place": {"time_us": times[size] * slowness, "hop_us": hops}} for size in sizes]}

    def is_far(self) -> bool:
        return False


class WanderingRunner(MadeUpRunner):
    """The cores are far apart in two of three runs of ours, and in one of three of any other."""

    def is_far(self) -> bool:
        is_third = self.runs.count(self.runs[-1]) % 3 == 0
        return is_third != (self.runs[-1][0] == "ours")


class Arithmetic(unittest.TestCase):
    def test_median_and_spread_ignore_an_outlier(self) -> None:
        cell = Cell([9, 10, 1000, 11, 8])
        self.assertEqual((cell.median, cell.spread), (10, 0.1))

    def test_targets_take_the_fastest_mpi_and_setting_at_each_size(self) -> None:
        _, targets = parts.all_reduce(MadeUpRunner(), SIZES)
        found = [(round(target.value, 6), target.is_met) for target in targets]
        self.assertEqual(found, [(4, True), (2, True), (2.5, False)])

    def test_only_times_at_the_same_distance_are_compared(self) -> None:
        tables, targets = parts.all_reduce(WanderingRunner(), SIZES)
        self.assertEqual([table.name for table in tables], ["all_reduce_near", "all_reduce_far"])
        self.assertEqual([table.best(Family.OURS)[8] for table in tables], [1, 3])
        self.assertEqual([round(target.value, 6) for target in targets], [4, 2, 2.5] * 2)

    def test_no_target_is_met_at_a_distance_where_a_peer_was_not_measured(self) -> None:
        runner = WanderingRunner()
        wanders = runner.is_far
        runner.is_far = lambda: runner.runs[-1][0] != "mpich" and wanders()  # type: ignore[method-assign]
        _, targets = parts.all_reduce(runner, SIZES)
        self.assertEqual([target.is_met for target in targets], [True, True, False, False, False, False])

    def test_a_setting_is_not_dropped_for_having_been_tried_on_far_cores(self) -> None:
        runner = MadeUpRunner()
        runner.is_far = lambda: runner.runs[-1][1] == "bad"  # type: ignore[method-assign]
        entries = runner.shortlist(runner.contenders[1], Job(("0", "1")), SIZES)
        self.assertIn("bad", [variant.name for _, variant, _ in entries])

    def test_a_peer_is_shown_by_default_and_at_its_best(self) -> None:
        tables, _ = parts.all_reduce(MadeUpRunner(), SIZES)
        variants = {
            series.label: [series.cells[size].variant for size in SIZES] for series in tables[0].series
        }
        self.assertEqual(variants["open mpi"], ["default", "default"])
        self.assertEqual(variants["open mpi, tuned"], ["default", "good when large"])

    def test_contenders_alternate_and_the_worst_setting_runs_only_once(self) -> None:
        runner = MadeUpRunner()
        parts.all_reduce(runner, SIZES)
        self.assertEqual(runner.runs.count(("open mpi", "worse")), 1)
        self.assertEqual(
            [name for name, _ in runner.runs if name != "open mpi"][:6:2], ["ours", "floor", "mpich"]
        )


class RealPeers(unittest.TestCase):
    def compare(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-B", "-m", "comparison", "--build", str(BUILD), *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    def test_every_setting_of_every_peer_gives_verified_times(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            run = self.compare("all_reduce", "collectives", "--rounds=1", "--sizes=64", f"--out={folder}")
            self.assertEqual(run.returncode, 0, run.stderr)
            results = json.loads(Path(folder, "results.json").read_text())
            self.assertTrue(Path(folder, "all_reduce.png").read_bytes().startswith(b"\x89PNG"))
            self.assertEqual(Path(folder, "results.md").read_text() + "\n", run.stdout)
        self.assertEqual([note for note in results["notes"] if "failed" in note], [])
        built = [contender for contender in find_contenders(BUILD) if contender.family is not Family.NCCL]
        defaults = [label for label in results["tables"][0]["series"] if not label.endswith("tuned")]
        self.assertEqual(len(defaults), len(built))

    def test_every_kind_of_work_gives_its_costs(self) -> None:
        command = find_contenders(BUILD)[0].program
        rows = [scaling.measure(command, work, 5, rounds=1) for work in scaling.WORKS]
        for row in rows:
            self.assertGreater(
                min(row["wall_ms"], row["descriptors"], row["threads"], row["file_length_mib"]), 0
            )
        self.assertRegex(scaling.table_text(rows), r"\| subgroups alive +\| +5 \|")

    @unittest.skipUnless((BUILD / "bin/gpusim").exists(), "needs the simulator")
    def test_counts_are_those_of_one_call_on_the_busiest_gpu(self) -> None:
        cells = ["--boxes=2x4090", "--collectives=broadcast", "--sizes=4K,128K"]
        with tempfile.TemporaryDirectory() as folder:
            run = self.compare("counts", *cells, f"--out={folder}")
            self.assertEqual(run.returncode, 0, run.stderr)
            small, large = json.loads(Path(folder, "counts.json").read_text())
        self.assertRegex(run.stdout, r"\| broadcast +\| +4 KiB \| +2x4090 \| +LL \| +2 \| +0 \|")
        self.assertEqual(small["launches"], 1)
        # The root writes each byte once, and the other GPU reads it once.
        for key in ("bytes_up", "bytes_down"):
            self.assertAlmostEqual(large[key] / large["bytes"], 1, delta=0.1)

    def test_counts_refuses_what_it_cannot_take(self) -> None:
        for arguments, message in (
            (["counts", "init"], "counts runs alone"),
            (["counts", "--boxes=9x4090"], "it takes some of 2x4090,"),
            (["counts", "--sizes=8"], "128 bytes or more"),
            (["--boxes=2x4090"], "are for counts"),
        ):
            run = self.compare(*arguments)
            self.assertEqual(run.returncode, 2)
            self.assertIn(message, run.stderr)

    def test_wrong_usage_is_named(self) -> None:
        for argument, message in (("fast", "there is no part fast"), ("--sizes=6", "multiples of 4 bytes")):
            run = self.compare(argument)
            self.assertEqual(run.returncode, 2)
            self.assertIn(message, run.stderr)


if __name__ == "__main__":
    unittest.main()
