"""Finds the mutants for scripts/mutate, and tries each. Usage: mutants.py BUILD_FOLDER [PATTERN]"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SEEDS = 3
LIBRARY_TIMEOUT = "2"  # seconds; many a mutant waits for ever
TEST_SECONDS = 15

# The tests that must catch a mutant, as a program and a pattern of its tests' names.
KERNEL_TESTS = [("gpu_tests", "ordering/")]
HOST_TESTS = [("gpu_tests", "slow_stream/|ordering/|sharing/gated_threads"), ("ddp_gpu_tests", "stream/")]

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
    r"cudaStreamWaitEvent|cuda(Event|Stream)Synchronize|chain_(begin|hand_over)|gate_hold_stream"
    r"|stream_ops_wait|outwait_\w+|copier_end"
)
SIGNALS = r"cudaEventRecord\w*|chain_end|gate_signal|gate_store|stream_ops_write"
COPIES = r"cudaMem(cpy|set)Async|(\w+_)?copy(_\w+)?|pass_move"
PRELUDE = "static inline int mutant_give(int result, ...) { return result; }\n"

# Faults of the kernels' sources: a name, a pattern that must occur once, and its replacement.
KERNEL_EDITS = [
    ("shmccl_local share rounded down", r"divide_up\(local\.bytes, gridDim\.x\)", "local.bytes / gridDim.x"),
    ("post_words flags never scrubbed", r"store_pair\(row \+ scrubbed, 0, 0, count\)", "(void)row"),
]

# Mutants that change nothing that a program can see, each with the reason.
EQUIVALENT: dict[str, str] = {}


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
            if not kind:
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
    if re.fullmatch(r"gate_is_open\w*|reducer_has_room", name):
        yield "open", f"mutant_give(1, {','.join(arguments)})"
    if re.fullmatch(r"cuda_poll_(event|stream)", name):
        yield "done", f"mutant_give(0, *({arguments[-1]}) = true)"
    if re.fullmatch(r"gate_signal|gate_store", name):
        yield "early", with_argument(1, "cudaStreamPerThread")
    lengths = [index for index, argument in enumerate(arguments) if re.search(r"bytes|size", argument)]
    if re.fullmatch(COPIES, name) and lengths:
        # Data loses one byte. A structure loses half, since its last byte is mostly zero.
        length = arguments[lengths[-1]]
        shorter = f"({length}) / 2" if re.search(r"sizeof|states_bytes", length) else f"({length}) - 1"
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
        place = f"{file.name} {caller} {call[1]}"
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
        self.kernel_tests, self.host_tests = self.list_tests(KERNEL_TESTS), self.list_tests(HOST_TESTS)

    def list_tests(self, wanted: list[tuple[str, str]]) -> list[tuple[str, str]]:
        tests = []
        for program, pattern in wanted:
            suite = ""
            for line in output_of([f"bin/{program}", "--list"], self.build).splitlines():
                suite = line.split(":")[0] if ":" in line else suite
                if ":" not in line and re.match(pattern, f"{suite}/{line.split()[-1]}"):
                    tests.append((program, f"{suite}/{line.split()[-1]}"))
        return tests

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

    def fails(self, program: str, test: str, variables: dict[str, str]) -> str | None:
        """Says how the test fails, if it does."""
        command = ["timeout", str(TEST_SECONDS), f"bin/{program}", "--filter", test, "--color=never"]
        environment = {**os.environ, "SHMCCL_TIMEOUT": LIBRARY_TIMEOUT, **variables}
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

    def find_failure(self, mutant: Mutant) -> str | None:
        """The test that caught the last mutant goes first. Only what kernels do depends on the seed."""
        variables = self.prepare(mutant)
        is_host = mutant.file.suffix == ".c"
        tests = self.host_tests if is_host else self.kernel_tests
        for seed in range(1, 2 if is_host else SEEDS + 1):
            for index, (program, test) in enumerate(tests):
                if how := self.fails(program, test, {"TEST_MODE": f"seed={seed}", **variables}):
                    tests.insert(0, tests.pop(index))
                    return f"{how} {test}, seed {seed}"
        return None


def main(build: Path, pattern: str, scratch: Path) -> bool:
    bench = Bench(build, scratch)
    mutants = [
        *ptx_mutants(build),
        *(each for each in source_mutants() if each.file.suffix != ".c" or each.file in bench.units),
    ]
    if stale := EQUIVALENT.keys() - {each.name for each in mutants}:
        sys.exit(f"mutate: listed as equivalent, but no longer there: {', '.join(sorted(stale))}")
    chosen = [each for each in mutants if re.search(pattern, each.name)]
    for original in {each.file.suffix == ".c": each.file for each in chosen}.values():
        if failure := bench.find_failure(Mutant("", original, 0, original.read_text())):
            sys.exit(f"mutate: without any mutation, the library {failure}")

    counts: Counter[str] = Counter()
    for mutant in chosen:
        if mutant.name in EQUIVALENT:
            outcome, verdict = "equivalent", f"is equivalent: {EQUIVALENT[mutant.name]}"
        elif failure := bench.find_failure(mutant):
            outcome, verdict = "killed", failure
        else:
            outcome, verdict = "survived", "SURVIVES"
        counts[outcome] += 1
        print(f"{mutant.name:66} {mutant.file.name + ':' + str(mutant.line):22} {verdict}", flush=True)
    print(", ".join(f"{counts[each]} {each}" for each in ("killed", "equivalent", "survived")))
    return bool(chosen) and not counts["survived"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(sys.argv[1]), "".join(sys.argv[2:]), Path(temporary)))
