"""Runs PyTorch on simulated GPUs. `run` starts a command there, and `launch` does so for a test."""

import os

IS_ACTIVE = "GPUSIM_RUN" in os.environ
GPUS = 4


def name_vllm_platform() -> str:
    """vLLM finds its platform through NVML or a plugin. NVML is not simulated, so this is a plugin."""
    return "vllm.platforms.cuda.CudaPlatform"
