"""Runs PyTorch on simulated GPUs. `run` starts a command there, and `launch` does so for a test."""

import os

IS_ACTIVE = "GPUSIM_RUN" in os.environ
GPUS = 4
