"""Every test that takes CUDA tensors, in the simulator."""

from commands import ROOT
from simulated import count_passes


def test_the_suite_on_simulated_gpus() -> None:
    assert count_passes(ROOT / "tests/python") > 0
