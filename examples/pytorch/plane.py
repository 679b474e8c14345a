"""The problem that the examples for Accelerate, Lightning and Ray solve: a plane through 64 points."""

import json

import torch
from torch.utils.data import TensorDataset

EPOCHS = 3
BATCH = 16  # over all ranks


def make_data() -> TensorDataset:
    inputs = torch.randn(64, 3, generator=torch.Generator().manual_seed(0))
    return TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2.0], [3.0]]))


def make_model() -> torch.nn.Module:
    torch.manual_seed(0)
    return torch.nn.Linear(3, 1, bias=False)


def make_optimizer(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.05)


def describe(model: torch.nn.Module) -> str:
    weights = next(model.parameters()).flatten().tolist()
    return json.dumps({"backend": torch.distributed.get_backend(), "weights": weights})
