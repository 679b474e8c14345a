"""Trains with Lightning on whatever devices it finds, and with the strategy that it chooses for them."""

import json

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

ROWS, FEATURES, STEPS = 32, 64, 4


class Fit(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = nn.Sequential(nn.Linear(FEATURES, 256), nn.Tanh(), nn.Linear(256, 4))
        self.losses: list[float] = []

    def train_dataloader(self) -> DataLoader:
        """Each epoch is one step over all rows, however Lightning deals them out."""
        return DataLoader(torch.randn(ROWS, FEATURES), ROWS // self.trainer.world_size)

    def training_step(self, rows: torch.Tensor) -> torch.Tensor:
        loss = nn.functional.mse_loss(self.model(rows), rows[:, :4])
        self.losses.append(self.all_gather(loss.detach()).mean().item())
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05)

    def on_train_end(self) -> None:
        self.print(json.dumps({"losses": self.losses}))


torch.manual_seed(0)
trainer = lightning.Trainer(
    max_epochs=STEPS, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Fit())
