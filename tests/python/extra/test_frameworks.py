"""The examples for Accelerate, Lightning and Ray Train, against the weights that one process reaches."""

import json
import re
from pathlib import Path

import pytest

from commands import EXAMPLES, PYTHON, free_port, output_of, torchrun
from offline import only_loopback
from shmccl import compiler

ALONE = """
import json, plane, torch
model = plane.make_model()
optimizer = plane.make_optimizer(model)
for inputs, targets in list(torch.utils.data.DataLoader(plane.make_data(), plane.BATCH)) * plane.EPOCHS:
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
print(json.dumps({"backend": None, "weights": model.weight[0].tolist()}))
"""


def find_result(output: str) -> dict[str, object]:
    return dict(json.loads(re.findall(r'\{"backend".*\}', output)[0]))


@pytest.fixture(scope="module")
def expected() -> dict[str, object]:
    weights = find_result(output_of(PYTHON, "-c", ALONE, PYTHONPATH=str(EXAMPLES)))["weights"]
    return {"backend": "shmccl", "weights": pytest.approx(weights, abs=1e-5)}


def test_accelerate(expected: dict[str, object]) -> None:
    assert find_result(output_of(*torchrun(2), EXAMPLES / "with_accelerate.py")) == expected


def test_lightning(expected: dict[str, object]) -> None:
    output = output_of(
        PYTHON, EXAMPLES / "with_lightning.py", MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free_port())
    )
    assert find_result(output) == expected


def test_ray_train(expected: dict[str, object], tmp_path: Path) -> None:
    # Even with its statistics off, Ray may report that they are off. It asks the clouds' metadata services
    # where it is, unless it finds a cluster's description. With these it stays on loopback.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "XDG_CACHE_HOME": str(compiler.adapter_path().parents[1]),
    }
    output = output_of(*only_loopback(), PYTHON, EXAMPLES / "with_ray.py", **variables)
    assert find_result(output) == expected
