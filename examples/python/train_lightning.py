"""Lightning on Roundel.

roundel run -np 2 python train_lightning.py
"""

import argparse

import lightning.pytorch as pl
import torch
from torch.utils.data import DataLoader

import torch_parts
from roundel.lightning import HorovodStrategy


class Classifier(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = torch_parts.network()

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        images, labels = batch
        return torch.nn.functional.cross_entropy(self.network(images), labels)

    def test_step(self, batch: list[torch.Tensor]) -> None:
        images, labels = batch
        self.log("accuracy", (self.network(images).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-3)


parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
parser.add_argument("--epochs", type=int, default=3)
epochs = parser.parse_args().epochs

torch.manual_seed(0)
model = Classifier()
trainer = pl.Trainer(
    strategy=HorovodStrategy(),
    max_epochs=epochs,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(model, DataLoader(torch_parts.load("train"), batch_size=64, shuffle=True))
(metrics,) = trainer.test(model, DataLoader(torch_parts.load("t10k"), batch_size=500), verbose=False)
trainer.print(f"test accuracy: {metrics['accuracy']:.3f}")
