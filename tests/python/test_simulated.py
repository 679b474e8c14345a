"""The CUDA branch, in the simulator. extra/test_simulated_suite.py runs the other tests there too."""

from commands import ROOT
from simulated.launch import count_passes

FILES = ["test_cuda.py", "test_float8.py", "test_timing.py"]
CLIENTS = ["test_ddp_with_unused_parameters_gives_the_same_bits_as_gloo", "test_fsdp2"]


def test_streams_and_clients_on_simulated_gpus() -> None:
    clients = [f"{ROOT}/tests/python/test_clients.py::{name}" for name in CLIENTS]
    assert count_passes(*(ROOT / "tests/python" / name for name in FILES), *clients) > len(clients)
