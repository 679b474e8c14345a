"""Chooses among the builds of the C code that the package holds, for the command and the plugin alike.

Each is an ordinary install prefix. The wheel of scripts/wheel has cuda12/ and cuda13/. After a build from
source, the package's own folder is the only one.
"""

from pathlib import Path
from typing import NamedTuple

import shmccl
from shmccl import cuda

LIBRARY = "lib/libshmccl.so.0"
HOW_TO_GET_ANOTHER = (
    "Install the wheel that scripts/wheel makes, which serves CUDA 12 and 13, "
    "or install from source with CUDA_HOME naming a toolkit of PyTorch's CUDA version"
)


class Prefix(NamedTuple):
    folder: Path
    cuda: int | None
    """The major version, or None without GPU code."""

    def why_gpus_would_fail(self) -> str | None:
        """A build for another CUDA than PyTorch's brings its own runtime, which the driver must support."""
        torch_major = cuda.major_of_torch()
        if self.cuda is None or torch_major in (None, self.cuda):
            return None
        driver_major = cuda.major_of_driver()
        if driver_major is None or driver_major >= self.cuda:
            return None
        return (
            f"shmccl cannot use the GPUs: it is built for CUDA {self.cuda}, but PyTorch for CUDA "
            f"{torch_major}, and the driver supports only CUDA {driver_major}. {HOW_TO_GET_ANOTHER}"
        )


def choose() -> Prefix:
    """The one for PyTorch's CUDA. Failing that, the newest that the driver can run, or else the oldest."""
    # An editable installation has two folders on its path.
    tops = [Path(top) for top in shmccl.__path__]
    folders = [each for top in tops for each in (top, *top.glob("cuda*")) if (each / LIBRARY).exists()]
    if not folders:
        raise ImportError(f"shmccl has no C library in {tops[0]}. Install the package with pip")
    by_major = {int(file.suffix[1:]): each for each in folders for file in each.glob("lib/libcudart.so.*")}
    if not by_major:
        return Prefix(folders[0], None)
    major = cuda.major_of_torch()
    if major is None or major not in by_major:
        newest = cuda.major_of_driver() or max(by_major)
        major = max((each for each in by_major if each <= newest), default=min(by_major))
    return Prefix(by_major[major], major)
