"""A Trainer on N workers must do what one does with all of their batches."""

import lightning.pytorch as pl
import pytest
import torch
from check_training import network
from lightning.pytorch.callbacks import EarlyStopping, GradientAccumulationScheduler
from torch.utils.data import DataLoader

import roundel.torch as hvd
from roundel.lightning import HorovodStrategy

DATA = torch.randn(48, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


class Regression(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network()

    def forward(self, batch):
        return self.network(batch)

    def training_step(self, batch):
        return (self(batch) - 1).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)
        self.log("largest", batch.max(), sync_dist=True, reduce_fx="max")

    test_step = validation_step

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.05)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class TwoPlayers(Regression):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            self.toggle_optimizer(optimizer)
            optimizer.zero_grad()
            self.manual_backward(super().training_step(batch))
            optimizer.step()
            self.untoggle_optimizer(optimizer)

    def configure_optimizers(self):
        return [torch.optim.Adam(self.network[layer].parameters(), 0.05) for layer in (0, 2)]


def loader(is_shared):
    """Each rank's rows, or all, such that the batches of a step are the same."""
    if not is_shared:
        return DataLoader(DATA, batch_size=2 * hvd.size())
    return DataLoader(
        DATA, batch_size=2, sampler=torch.utils.data.DistributedSampler(DATA, hvd.size(), hvd.rank(), False)
    )


def fit(strategy, kind=Regression, ckpt_path=None, **options):
    model = kind()
    if strategy != "auto":
        model.network[0].bias.data += hvd.rank()  # Rank 0's counts.
    trainer = pl.Trainer(
        strategy=strategy, **{"max_epochs": 2, "enable_checkpointing": False, **QUIET, **options}
    )
    trainer.fit(model, loader(strategy != "auto"), ckpt_path=ckpt_path)
    return trainer, model


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"accumulate_grad_batches": 5},
        lambda: {"callbacks": [GradientAccumulationScheduler({0: 3, 1: 2})]},
        lambda: {"gradient_clip_val": 0.05},
        lambda: {"kind": TwoPlayers},
    ],
)
def test_fit(options):
    torch.testing.assert_close(
        fit("horovod", **options())[1].state_dict(), fit("auto", **options())[1].state_dict()
    )


def test_validate_test_and_predict_share_out_the_data():
    trainer, model = fit(HorovodStrategy())
    wanted = {"loss": model.training_step(DATA).item(), "largest": DATA.max().item()}
    for stage in (trainer.validate, trainer.test):
        assert stage(model, DataLoader(DATA, batch_size=4), verbose=False) == [pytest.approx(wanted)]
    predictions = torch.cat(trainer.predict(model, DataLoader(DATA, batch_size=4)))
    torch.testing.assert_close(predictions, model(DATA)[hvd.rank() :: hvd.size()])
    assert model.all_gather(torch.tensor(hvd.rank())).tolist() == list(range(hvd.size()))
    assert trainer.is_global_zero == (hvd.rank() == 0)


def test_resuming_and_stopping_early(tmp_path):
    folder = hvd.broadcast_object(tmp_path)
    fit("horovod", max_epochs=1, enable_checkpointing=True, default_root_dir=folder)
    (checkpoint,) = folder.glob("checkpoints/*")
    torch.testing.assert_close(
        fit("horovod", ckpt_path=checkpoint)[1].state_dict(), fit("auto")[1].state_dict()
    )

    stop = EarlyStopping("loss", min_delta=1e9, patience=1)
    trainer = pl.Trainer(
        strategy="horovod", max_epochs=9, callbacks=[stop], enable_checkpointing=False, **QUIET
    )
    trainer.fit(Regression(), loader(True), loader(True))
    assert trainer.current_epoch == 2
