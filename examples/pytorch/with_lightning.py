"""python with_lightning.py"""

import lightning
import torch
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader, DistributedSampler

import plane


class Fit(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = plane.make_model()

    def train_dataloader(self) -> DataLoader:
        data = plane.make_data()
        return DataLoader(
            data, plane.BATCH // self.trainer.world_size, sampler=DistributedSampler(data, shuffle=False)
        )

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return plane.make_optimizer(self.model)

    def on_train_end(self) -> None:
        self.print(plane.describe(self.model))


if __name__ == "__main__":
    trainer = lightning.Trainer(
        strategy=DDPStrategy(process_group_backend="shmccl"),
        accelerator="cuda" if torch.cuda.device_count() > 1 else "cpu",
        devices=2,
        max_epochs=plane.EPOCHS,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    trainer.fit(Fit())
