"""The libraries that are compared, how each is started, and the settings that are tried for it."""

from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20


class Family(Enum):
    OURS = "shmccl"
    OURS_BF16 = "shmccl, bfloat16"
    OPEN_MPI = "Open MPI"
    MPICH = "MPICH"
    INTEL_MPI = "Intel MPI"
    GLOO = "Gloo"
    NCCL = "NCCL"
    FLOOR = "one local pass"


MPIS = (Family.OPEN_MPI, Family.MPICH, Family.INTEL_MPI)


@dataclass(frozen=True)
class Variant:
    name: str
    environment: dict[str, str] = field(default_factory=dict, compare=False)
    collective: str | None = None  # the only one that it can affect
    most_bytes: int = 1 << 62
    is_finalist: bool = False  # even if it loses its trial


DEFAULT = Variant("default")


@dataclass(frozen=True)
class Contender:
    family: Family
    program: Path
    launcher: tuple[str, ...]  # is followed by -n and the number of ranks
    variants: tuple[Variant, ...] = ()
    arguments: tuple[str, ...] = ()


# An MPI allocates a scratch buffer in each large call. This keeps its pages from being faulted in each time.
KEEP_HEAP = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
UNEVEN = {"PEER_VARIANT": "uneven"}


def open_mpi_variant(name: str, collective: str | None = None, **parameters: str) -> Variant:
    parameters |= {"pml": "ob1", "coll_tuned_use_dynamic_rules": "1"}
    return Variant(
        name, KEEP_HEAP | {f"OMPI_MCA_{key}": value for key, value in parameters.items()}, collective
    )


def mpich_variant(name: str, collective: str | None = None, **parameters: str) -> Variant:
    variables = {f"MPIR_CVAR_{key.upper()}": value for key, value in parameters.items()}
    return Variant(name, KEEP_HEAP | variables, collective)


def intel_variant(name: str, collective: str | None = None, **parameters: str) -> Variant:
    variables = {f"I_MPI_{key.upper()}": value for key, value in parameters.items()}
    return Variant(name, KEEP_HEAP | variables, collective)


def with_uneven_form(variant: Variant) -> Variant:
    return Variant("MPI_Reduce_scatter", variant.environment | UNEVEN, "reduce_scatter")


OPEN_MPI_VARIANTS = (
    open_mpi_variant("kept heap"),
    open_mpi_variant("no single copy", btl_vader_single_copy_mechanism="none", smsc="^cma,xpmem,knem"),
    open_mpi_variant("recursive doubling", "all_reduce", coll_tuned_allreduce_algorithm="3"),
    open_mpi_variant("ring", "all_reduce", coll_tuned_allreduce_algorithm="4"),
    open_mpi_variant("segmented ring", "all_reduce", coll_tuned_allreduce_algorithm="5"),
    open_mpi_variant("Rabenseifner", "all_reduce", coll_tuned_allreduce_algorithm="6"),
    open_mpi_variant("coll/sm", "broadcast", coll_sm_priority="100"),
    with_uneven_form(open_mpi_variant("")),
)

MPICH_VARIANTS = (
    mpich_variant("kept heap"),
    Variant("UCX's shared memory", KEEP_HEAP | {"MPIR_CVAR_NOLOCAL": "1", "UCX_TLS": "sm,self"}),
    mpich_variant("release_gather", "all_reduce", allreduce_posix_intra_algorithm="release_gather"),
    mpich_variant("release_gather", "broadcast", bcast_posix_intra_algorithm="release_gather"),
    mpich_variant(
        "Rabenseifner",
        "all_reduce",
        allreduce_device_collective="0",
        allreduce_intra_algorithm="reduce_scatter_allgather",
    ),
    with_uneven_form(mpich_variant("")),
)

INTEL_VARIANTS = (
    intel_variant("kept heap"),
    intel_variant("Skylake's transport", shm="skx_avx2"),
    # These presets were the fastest at some size, when all were tried with two ranks.
    *(intel_variant(f"preset {n}", "all_reduce", adjust_allreduce=str(n)) for n in (8, 10, 14)),
    # It wins on near cores and loses on far ones, where its trial may run.
    replace(intel_variant("preset 13", "all_reduce", adjust_allreduce="13"), is_finalist=True),
    *(intel_variant(f"preset {n}", "broadcast", adjust_bcast=str(n)) for n in (7, 13, 14)),
    intel_variant("preset 1", "all_gather", adjust_allgather="1"),
    with_uneven_form(intel_variant("", adjust_reduce_scatter="2")),
)

GLOO_VARIANTS = (
    Variant("polling ring", {"PEER_VARIANT": "polling"}, most_bytes=64 * KIB),
    Variant("chunked ring", {"PEER_VARIANT": "chunked"}),
    Variant("halving-doubling", {"PEER_VARIANT": "halving"}),
)

NCCL_VARIANTS = (
    Variant("copy engines", {"NCCL_SHM_USE_CUDA_MEMCPY": "1", "NCCL_SHM_MEMCPY_MODE": "3"}),
    Variant("8 channels", {"NCCL_MIN_NCHANNELS": "8"}),
    Variant("large buffers", {"NCCL_BUFFSIZE": str(16 * MIB)}),
    Variant("simple protocol", {"NCCL_PROTO": "Simple"}),
    Variant("LL protocol", {"NCCL_PROTO": "LL"}),
    Variant("P2P at any distance", {"NCCL_P2P_LEVEL": "SYS"}),
)


def open_mpi(program: Path, mpirun: Path) -> Contender:
    launcher = (str(mpirun), "--allow-run-as-root", "--oversubscribe", "--bind-to", "none")
    return Contender(Family.OPEN_MPI, program, launcher, OPEN_MPI_VARIANTS)


def mpich(program: Path, mpirun: Path) -> Contender:
    return Contender(Family.MPICH, program, (str(mpirun),), MPICH_VARIANTS)


def installed_mpi(program: Path, prefix: Path) -> Contender:
    if (prefix / "bin/ompi_info").exists():
        return open_mpi(program, prefix / "bin/mpirun")
    if not (prefix / "bin/impi_info").exists():
        return mpich(program, prefix / "bin/mpirun")
    # Intel MPI finds its tuning tables under I_MPI_ROOT.
    launcher = ("env", f"I_MPI_ROOT={prefix}", "I_MPI_FABRICS=shm", "I_MPI_PIN=off")
    hydra = (str(prefix / "bin/mpiexec.hydra"), "-launcher", "fork", "-localhost", "127.0.0.1")
    return Contender(Family.INTEL_MPI, program, (*launcher, *hydra), INTEL_VARIANTS)


def told_to_yield(contender: Contender) -> Contender:
    """Open MPI as it should run when ranks outnumber cores."""
    return replace(contender, launcher=(*contender.launcher, "--mca", "mpi_yield_when_idle", "1"))


def find_contenders(build: Path) -> list[Contender]:
    """Those that the build folder has a program for, ours first."""
    programs = build / "bin"
    run = (str(programs / "shmccl"), "run", "--no-bind")
    contenders = [
        Contender(Family.OURS, programs / "shmccl", run),
        Contender(Family.OURS_BF16, programs / "shmccl", run, arguments=("-d", "bfloat16")),
        open_mpi(programs / "bench_openmpi", Path("mpirun.openmpi")),
        mpich(programs / "bench_mpich", Path("mpirun.mpich")),
        *(installed_mpi(programs / f"bench_{prefix.name}", prefix) for prefix in sorted(build.glob("mpi/*"))),
        Contender(Family.GLOO, programs / "bench_gloo", run, GLOO_VARIANTS),
        Contender(Family.NCCL, programs / "bench_nccl", run, NCCL_VARIANTS),
        Contender(Family.FLOOR, programs / "bench_floor", run, arguments=("-c", "0")),
    ]
    return [contender for contender in contenders if contender.program.exists()]
