"""python with_ray.py"""

import tempfile
from pathlib import Path

import ray.train.torch
import torch
from torch.utils.data import DataLoader

import plane


def train(config: dict[str, Path]) -> None:
    context = ray.train.get_context()
    model = ray.train.torch.prepare_model(plane.make_model())
    optimizer = plane.make_optimizer(model)
    loader = DataLoader(plane.make_data(), plane.BATCH // context.get_world_size())
    loader = ray.train.torch.prepare_data_loader(loader)
    for _ in range(plane.EPOCHS):
        for inputs, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), targets).backward()
            optimizer.step()
    if context.get_world_rank() == 0:
        config["result"].write_text(plane.describe(model))


if __name__ == "__main__":
    ray.init(address="local", num_cpus=2, include_dashboard=False)
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "result"
        ray.train.torch.TorchTrainer(
            train,
            train_loop_config={"result": result},
            torch_config=ray.train.torch.TorchConfig(backend="shmccl"),
            scaling_config=ray.train.ScalingConfig(num_workers=2, use_gpu=torch.cuda.device_count() > 1),
            run_config=ray.train.RunConfig(storage_path=folder),
        ).fit()
        print(result.read_text())
