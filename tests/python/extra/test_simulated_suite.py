"""Every test that takes CUDA tensors, in the simulator."""

import pytest

from commands import ROOT
from simulated.launch import count_passes


def test_the_suite_on_simulated_gpus() -> None:
    assert count_passes(ROOT / "tests/python") > 0


def test_pytorchs_own_tests_of_nccl_on_simulated_gpus(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TORCH_SHMCCL_REDIRECT", "nccl")
    assert count_passes(ROOT / "tests/python/extra/test_upstream.py", may_skip=True) == 126


def test_pytorchs_own_tests_of_nccl_under_exec() -> None:
    assert count_passes(ROOT / "tests/python/extra/test_upstream.py", under_exec=True, may_skip=True) == 130
