"""Lightning's Trainer on GPUs."""

import lightning.pytorch as pl
import torch
from step_cases import loss_of, network
from torch.utils.data import DataLoader, DistributedSampler

import roundel.lightning  # noqa: F401
import roundel.torch as hvd
from gpu import assert_close

DATA = torch.randn(24, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


class Regression(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def training_step(self, batch):
        loss = loss_of(self.network, batch)
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.05)


def fit(loader, **where):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        max_epochs=1, accumulate_grad_batches=2, enable_checkpointing=False, **quiet, **where
    )
    trainer.fit(model := Regression(), loader)
    return model.state_dict(), trainer.callback_metrics["loss"]


def case_fit():
    devices = list(dict.fromkeys((rank + 1) % torch.cuda.device_count() for rank in range(hvd.size())))
    sampler = DistributedSampler(DATA, hvd.size(), hvd.rank(), shuffle=False)
    shared = fit(
        DataLoader(DATA, 2, sampler=sampler), strategy="horovod", accelerator="cuda", devices=devices
    )
    assert_close(shared, fit(DataLoader(DATA, 2 * hvd.size()), accelerator="cpu"))
