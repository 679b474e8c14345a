"""Finds the mutants for scripts/mutate, and tries each. Usage: mutants.py BUILD_FOLDER [PATTERN]"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SEEDS = 3
LIBRARY_TIMEOUT = "2"  # seconds; many a mutant waits for ever

PROGRAMS = ["gpu_tests", "ddp_gpu_tests"]
# A mutant must fail a test of the first row that matches its name. All are regular expressions.
TESTS = [
    (r"add_coded", r"wire/lossless_serves_every_collective_over_memcpy"),
    (r"runtime\.c", r"memory/"),
    (r"close_stream", r"slow_stream/has_no"),
    (r"^(shmccl_|post_factor)", r"ordering/"),
    (r"copy_streams\.c|copy_engines\.c join", r"slow_stream/(has_no|spoils_no_(red|copy_on))"),
    (r"side_stream\.c", r"stream/a_bucket|step/gradients_start"),
    (r"launch_last", r"stop/holds_a_display"),
    (r"await_stream_or_hold", r"stop/turns|slow_stream/spoils"),
    (r"reducer_has_room", r"cpu_algorithm/lets_the_caller"),
    (r"end counters_signal_and_wait", r"watchdog/spares_a_display"),
    (r"probe\.c .* done", r"bad_boxes/p2p_that_hangs_fails_all_ranks_with"),
    (r"run_wait .* done", r"routes/a_stream_wait_that_never_ends"),
    (r"stream_ops_find", r"ordering/the_host_paces"),
    (r"staged\.c begin cudaMemcpy", r"device_factor/scales"),
    (r"^setup/|_open |abandon|staged\.c join .* 1 ", r"slow_stream/(fails_no|has_no)|ordering/(slots|p2p)"),
    (r"staged\.c|stage_move", r"slow_stream/.*staged|ordering/local"),
    (r"", r"slow_stream/(spoils|does_not)|ordering/(a_gated|a_signal|local)|sharing/gated_threads"),
]
# In these a rank is late on purpose, so they keep the library's usual timeout.
SLOW_TESTS = r"watchdog/|routes/|bad_boxes/"

# ---- Mutants of the PTX ----

PTX_EDITS = {
    # A reduction at a barrier gives the thread its own vote.
    "removed": [
        (r"bar(?:rier)?\.red\.[a-z.]+\s+([^,]+),[^,]+,", r"mov.pred \1,"),
        (r"(bar|barrier|fence|membar)\.[^;]*;", ""),
    ],
    "relaxed": [(r"\.(acquire|release|acq_rel)\.", ".relaxed.")],
    "narrowed": [(r"membar\.sys", "membar.gl"), (r"\.sys\b", ".gpu")],
}
PTX_KINDS = {
    "barrier": r"(^|[\s{])(bar|barrier)\.",
    "fence": r"(^|[\s{])(fence|membar)\.",
    "acquire": r"\.acquire\.",
    "release": r"\.release\.",
    "acq_rel": r"\.acq_rel\.",
}

# ---- Mutants of the sources ----

WAITS = (
    r"cudaStreamWaitEvent|cuda(Event|Stream)Synchronize|call_order_begin|call_order_hand_over"
    r"|counters_signal_and_wait|stream_ops_(write_and_)?wait|pacer_(flush|barrier)|kernel_launch_pace"
)
SIGNALS = r"cudaEventRecord\w*|call_order_end|counter_store|stream_ops_write|add_record_node|end_round"
COPIES = r"cudaMem(cpy|cpy2D|set)Async|copies_add|(\w+_)?copy(_\w+)?"
PRELUDE = "static inline int mutant_give(int result, ...) { return result; }\n"

# Faults of the kernels' sources: a name, a pattern that must occur once, and its replacement.
KERNEL_EDITS = [
    ("shmccl_local share rounded down", r"divide_up\(longest, blocks\)", "longest / blocks"),
    ("post_factor_and_scrub never scrubs", r"store_pair\(row \+ scrubbed, \{0, 0\}, count\)", "(void)row"),
    ("shmccl_ll one flag of two", r" && pair\.y >> 32 == count", ""),
    ("shmccl_header kind unchecked", r"\(kind \^ header_tag\(call\.kind, sequence\)\)", "(kind & 0)"),
    ("shmccl_header count unchecked", r"\(count \^ header_tag\(call\.count, sequence\)\)", "(count & 0)"),
]

# Mutants that no test can fail, each with the reason. The first kind changes no result anywhere.
EQUIVALENT = {
    **dict.fromkeys(
        ["shmccl_ll barrier 4 removed", "shmccl_ll barrier 7 removed", "shmccl_ll_lean barrier 4 removed"],
        "it only lets warps rest from polling",
    ),
    "sendrecv/host_driven.c end cuda_poll_stream 1 done": (
        "the turn that found all moves made has queried the stream already"
    ),
    "setup/probe.c copy_and_wait cudaStreamSynchronize 1 removed": (
        "a copy to pageable memory has ended on return, and what follows one from there is in its stream"
    ),
    "setup/probe.c exchange_patterns copy_and_wait 1 short": (
        "that byte only clears output that is written next"
    ),
    "runtime/side_stream.c dispose cudaStreamSynchronize 1 removed": "cudaFree waits for earlier work itself",
    "runtime/stream_ops.c stream_ops_find cudaStreamSynchronize 1 removed": (
        "the next steps wait for that stream"
    ),
}
# The second is a real fault, or may be one, that cannot show in the simulator.
FORMS = ("", "_lean")
OWN_MEMORY = "an acquire at device scope serves a card's own memory, whoever wrote it"
ANY_QUERY = "a query of any stream starts the work of all"
GIVING_UP = "another block would have to give up between the first loads of this block's warps"
OUT_OF_REACH = {
    "runtime/call_order.c call_order_open cudaEventRecord 1 removed": (
        "a graph may wait for an event that has no record"
    ),
    "collective/copy_engines.c flush cuda_poll_stream 1 done": ANY_QUERY,
    "collective/copy_engines.c flush cuda_poll_stream 2 done": ANY_QUERY,
    "setup/probe.c check_patterns copy_and_wait 1 short": (
        "no box loses the flags of a link and none of its data"
    ),
    "setup/p2p.c p2p_reset_flags cudaMemsetAsync 1 short": (
        "new device memory never holds an earlier job's flags"
    ),
    **{f"shmccl_walk{form} acquire 2 narrowed": OWN_MEMORY for form in FORMS},
    **{f"shmccl_{kernel}{form} barrier 1 removed": GIVING_UP for kernel in ("walk", "ll") for form in FORMS},
    **dict.fromkeys(
        ["shmccl_header barrier 1 removed", "shmccl_pace barrier 1 removed"],
        "it has one warp, whose lanes make one load",
    ),
    **dict.fromkeys(
        [
            f"shmccl_pace {kind} 1 {edit}"
            for kind in ("release", "acquire")
            for edit in ("relaxed", "narrowed")
        ],
        "the kernel moves no data, and the simulator orders memory at a kernel's start and end",
    ),
    "shmccl_pace barrier 2 removed": "the kernel that ends the call reads the stop word too",
    **dict.fromkeys(
        [
            "collective/copy_engines.c end_round pacer_flush 1 removed",
            "collective/copy_engines.c advance_channel end_round 1 removed",
        ],
        "the next flush sends the signal before it waits, so peers only get it later",
    ),
    **dict.fromkeys(
        [
            "setup/measure.c upload cudaMemcpyAsync 1 short",
            "setup/measure.c copy_both_ways cudaMemcpyAsync 1 short",
            "setup/measure.c read_in_kernel context_copy 1 short",
            "setup/measure.c write_in_kernel context_copy 1 short",
            "setup/measure.c time_work cudaStreamSynchronize 1 removed",
            "setup/measure.c measure_here cudaStreamSynchronize 1 removed",
        ],
        "it changes a measured time, and simulated times mean nothing",
    ),
    "shmccl_sendrecv acquire 2 narrowed": OWN_MEMORY,
    "shmccl_sendrecv barrier 1 removed": GIVING_UP,
}


@dataclass
class Mutant:
    name: str
    file: Path
    line: int
    text: str  # of the whole file


def ptx_mutants(build: Path) -> Iterator[Mutant]:
    """Each is named by kernel, kind of instruction, number within those, and edit."""
    numbers: Counter[str] = Counter()
    for file in sorted(build.glob("ptx/shmccl/*.ptx")):
        lines = file.read_text().splitlines(keepends=True)
        kernel = ""
        for index, line in enumerate(lines):
            if re.search(r"\.(entry|func) ", line):
                named = re.search(r"shmccl_[a-z_]+", line)
                kernel = named[0] if named else line.split()[-1]
            kind = next((kind for kind, pattern in PTX_KINDS.items() if re.search(pattern, line)), None)
            # A coded kernel has the waits and signals of the general one, from the same lines of source.
            if not kind or kernel.endswith("_coded"):
                continue
            place = f"{kernel} {kind}"
            numbers[place] += 1
            for edit in ["removed" if kind in ("barrier", "fence") else "relaxed"] + ["narrowed"] * (
                ".sys" in line
            ):
                changed = next(re.sub(old, new, line) for old, new in PTX_EDITS[edit] if re.search(old, line))
                text = "".join([*lines[:index], changed, *lines[index + 1 :]])
                yield Mutant(f"{place} {numbers[place]} {edit}", file, index + 1, text)


def read_arguments(code: str, start: int) -> tuple[list[str], int]:
    """The arguments that begin at `start`, and the position after their closing parenthesis."""
    arguments, depth = [""], 0
    for position in range(start, len(code)):
        character = code[position]
        depth += (character in "([{") - (character in ")]}")
        if depth < 0:
            return arguments, position + 1
        if depth == 0 and character == ",":
            arguments.append("")
        else:
            arguments[-1] += character
    raise ValueError("a call has no end")


def edit_call(name: str, arguments: list[str]) -> Iterator[tuple[str, str]]:
    """Each edit's name, and what the call becomes. One that is left out still evaluates its arguments."""

    def with_argument(index: int, value: str) -> str:
        return f"{name}({','.join([*arguments[:index], value, *arguments[index + 1 :]])})"

    if re.fullmatch(f"{WAITS}|{SIGNALS}", name):
        yield "removed", f"mutant_give(0, {','.join(arguments)})"
    if re.fullmatch(r"counters_are_reached|pacer_is_ready|cpu_reducer_has_room", name):
        yield "open", f"mutant_give(1, {','.join(arguments)})"
    if re.fullmatch(r"cuda_poll_(event|stream)", name):
        yield "done", f"mutant_give(0, *({arguments[-1]}) = true)"
    if re.fullmatch("counter_store", name):
        yield "early", with_argument(1, "cudaStreamPerThread")
    lengths = [index for index, argument in enumerate(arguments) if re.search(r"bytes|size", argument)]
    if re.fullmatch(COPIES, name) and lengths:
        # Data loses one byte. Structures and fills lose half, since they mostly end in zeros or padding.
        length = arguments[lengths[-1]]
        is_halved = re.search(r"sizeof|states_bytes|Memset", name + length)
        shorter = f"({length}) / 2" if is_halved else f"({length}) - 1"
        yield "short", with_argument(lengths[-1], f"({length}) ? {shorter} : 0")


def call_mutants(file: Path) -> Iterator[Mutant]:
    """Each is named by file, calling function, called function, number within those, and edit."""
    text = file.read_text()
    code = re.sub(r'/\*.*?\*/|"(\\.|[^"\\\n])*"', lambda found: re.sub(r".", " ", found[0]), text, flags=re.S)
    numbers: Counter[str] = Counter()
    caller = ""
    for call in re.finditer(r"\b(\w+)\(", code):
        # Only a definition or a declaration starts in the first column.
        if text[text.rfind("\n", 0, call.start()) + 1] != " ":
            caller = call[1]
            continue
        place = f"{file.parent.name}/{file.name} {caller} {call[1]}"
        numbers[place] += 1
        arguments, end = read_arguments(code, call.end())
        line = text.count("\n", 0, call.start()) + 1
        for edit, changed in edit_call(call[1], arguments):
            mutated = PRELUDE + text[: call.start()] + changed + text[end:]
            yield Mutant(f"{place} {numbers[place]} {edit}", file, line, mutated)


def source_mutants() -> Iterator[Mutant]:
    for file in sorted(ROOT.glob("cuda/**/*.c")):
        yield from call_mutants(file)
    kernels = {file: file.read_text() for file in ROOT.glob("cuda/**/*.cu*")}
    for name, old, new in KERNEL_EDITS:
        places = [(file, found) for file, text in kernels.items() for found in re.finditer(old, text)]
        if len(places) != 1:
            sys.exit(f"mutate: the pattern of '{name}' occurs {len(places)} times")
        file, found = places[0]
        yield Mutant(
            name, file, found.string.count("\n", 0, found.start()) + 1, re.sub(old, new, found.string)
        )


# ---- Trying them ----


def output_of(command: list[str], folder: Path) -> str:
    result = subprocess.run(command, cwd=folder, text=True, capture_output=True, check=False)
    if result.returncode:
        sys.exit(f"mutate: {shlex.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


class Bench:
    """Builds mutants in a scratch folder, from the objects of a build, and runs its tests on them."""

    def __init__(self, build: Path, scratch: Path) -> None:
        self.build, self.scratch = build, scratch
        entries = json.loads((build / "compile_commands.json").read_text())
        self.units = {
            Path(each["file"]): each for each in entries if "/shmccl_internal.dir/" in each["command"]
        }
        self.library = min(build.glob("lib/libshmccl.so.*"))
        self.needed = re.findall(r"=> (/\S+)", output_of(["ldd", str(self.library)], build))
        self.programs = {test: program for program in PROGRAMS for test in self.list_tests(program)}
        self.seconds: dict[str, float] = {}  # that each test took without a mutant, in the order to try them

    def list_tests(self, program: str) -> Iterator[str]:
        suite = ""
        for line in output_of([f"bin/{program}", "--list"], self.build).splitlines():
            if ":" in line:
                suite = line.split(":")[0]
            else:
                yield f"{suite}/{line.split()[-1]}"

    def object_of(self, source: Path, mutant: Mutant) -> str:
        """Compiles a source again if it is the mutant, or a kernel and the mutant is a header."""
        unit = self.units[source]
        compiler, *words = shlex.split(unit["command"])
        place = words.index("-o") + 1
        if source != mutant.file and (source.suffix, mutant.file.suffix) != (".cu", ".cuh"):
            return str(Path(unit["directory"], words[place]))
        words[place] = str(self.scratch / f"{source.name}.o")
        words[words.index(str(source))] = str(self.scratch / source.relative_to(ROOT))
        lenient = [word for word in words if "Werror" not in word]
        output_of([compiler, f"-I{self.scratch}", *lenient], unit["directory"])
        return words[place]

    def prepare(self, mutant: Mutant) -> dict[str, str]:
        """Returns the variables with which a test runs the mutant."""
        if mutant.file.suffix == ".ptx":
            (self.scratch / "mutant.ptx").write_text(mutant.text)
            return {"GPUSIM_PTX": str(self.scratch / "mutant.ptx")}
        shutil.copytree(ROOT / "cuda", self.scratch / "cuda", dirs_exist_ok=True)
        (self.scratch / mutant.file.relative_to(ROOT)).write_text(mutant.text)
        objects = [self.object_of(source, mutant) for source in self.units]
        exports = f"-Wl,--version-script={next(ROOT.glob('src/shmccl.map'))}"
        output_of(["cc", "-shared", "-o", self.library.name, exports, *objects, *self.needed], self.scratch)
        return {"LD_LIBRARY_PATH": str(self.scratch)}

    def fails(self, test: str, seed: int, variables: dict[str, str]) -> str | None:
        """Says how the test fails, if it does."""
        limit = 5 + 4 * self.seconds.get(test, 60)
        command = ["timeout", str(limit), f"bin/{self.programs[test]}", "--filter", test, "--color=never"]
        environment = {
            **os.environ,
            "TEST_MODE": f"seed={seed}",
            "SHMCCL_TIMEOUT": "" if re.match(SLOW_TESTS, test) else LIBRARY_TIMEOUT,
            **variables,
        }
        result = subprocess.run(
            command, cwd=self.build, env=environment, text=True, capture_output=True, check=False
        )
        if "VIOLATION" in result.stderr and "GPUSIM_PTX" in variables:
            sys.exit(f"mutate: the simulator refused the PTX:\n{result.stderr}")
        if result.returncode == 124:
            return "hangs"
        if result.returncode and "[FAIL]" not in result.stderr:
            sys.exit(f"mutate: {test} did not run:\n{result.stderr}")
        return "fails" if result.returncode else None

    def tests_for(self, mutant: Mutant) -> list[str]:
        """Each must first pass on the mutant's file as it really is."""
        pattern = next(tests for names, tests in TESTS if re.search(names, mutant.name))
        new = [test for test in self.programs if re.match(pattern, test) and test not in self.seconds]
        variables = self.prepare(replace(mutant, text=mutant.file.read_text())) if new else {}
        for test in new:
            start = time.monotonic()
            if how := self.fails(test, 1, variables):
                sys.exit(f"mutate: without any mutation, the library {how} {test}")
            self.seconds[test] = time.monotonic() - start
        return [test for test in self.seconds if re.match(pattern, test)]

    def find_failure(self, mutant: Mutant) -> str | None:
        """The test that caught the last mutant goes first. Only what kernels do depends on the seed."""
        tests = self.tests_for(mutant)
        variables = self.prepare(mutant)
        for seed in range(1, 2 if mutant.file.suffix == ".c" else SEEDS + 1):
            for test in tests:
                if how := self.fails(test, seed, variables):
                    self.seconds = {test: self.seconds[test], **self.seconds}
                    return f"{how} {test}, seed {seed}"
        return None


def main(build: Path, pattern: str, scratch: Path) -> bool:
    bench = Bench(build, scratch)
    mutants = [
        *ptx_mutants(build),
        *(each for each in source_mutants() if each.file.suffix != ".c" or each.file in bench.units),
    ]
    if stale := (EQUIVALENT | OUT_OF_REACH).keys() - {each.name for each in mutants}:
        sys.exit(f"mutate: listed, but no longer there: {', '.join(sorted(stale))}")
    chosen = [each for each in mutants if re.search(pattern, each.name)]
    counts: Counter[str] = Counter()
    for mutant in chosen:
        if mutant.name in EQUIVALENT:
            outcome, verdict = "equivalent", f"is equivalent: {EQUIVALENT[mutant.name]}"
        elif mutant.name in OUT_OF_REACH:
            outcome, verdict = "out of reach", f"is out of reach: {OUT_OF_REACH[mutant.name]}"
        elif failure := bench.find_failure(mutant):
            outcome, verdict = "killed", failure
        else:
            outcome, verdict = "survived", "SURVIVES"
        counts[outcome] += 1
        print(f"{mutant.name:80} {mutant.file.name + ':' + str(mutant.line):22} {verdict}", flush=True)
    print(
        ", ".join(f"{counts[each]} {each}" for each in ("killed", "equivalent", "out of reach", "survived"))
    )
    return bool(chosen) and not counts["survived"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(sys.argv[1]), "".join(sys.argv[2:]), Path(temporary)))
