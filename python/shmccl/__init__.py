"""shmccl's backend for torch.distributed.

PyTorch loads it by itself, so a script needs no import: `dist.init_process_group("shmccl")`.
"""

from shmccl.plugin import register

__all__ = ["register"]
