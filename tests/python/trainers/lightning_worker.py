"""Lightning, with ElasticStrategy and with HorovodStrategy. trainer_parts.py has the settings."""

import signal
from pathlib import Path

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import EarlyStopping, LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, random_split
from torchmetrics import MeanMetric
from trainer_parts import MasterWeights, datasets, killer, kills, network, report, settings, signals

from roundel.lightning import ElasticStrategy, HorovodStrategy


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.network = None if settings.adapts else network()
        self.strict_loading = not settings.adapts
        self.mean, self.validation_mean = MeanMetric(), MeanMetric()

    def on_save_checkpoint(self, checkpoint):
        if settings.adapts:
            checkpoint["state_dict"] = {k: v for k, v in checkpoint["state_dict"].items() if ".h.0." not in k}

    def on_train_batch_end(self, *_):
        self.trainer.should_stop |= bool(signals) or self.global_step == settings.stop

    def setup(self, stage):
        training, self.validation = datasets()
        self.part, _ = random_split(training, [len(training) - 1, 1])

    def train_dataloader(self):
        workers = {"num_workers": settings.loaders, "persistent_workers": settings.loaders > 0}
        return DataLoader(self.part, settings.batch, shuffle=True, **workers)

    def val_dataloader(self):
        return DataLoader(
            self.validation, 1, num_workers=settings.loaders, persistent_workers=settings.loaders > 0
        )

    def training_step(self, batch):
        loss = self.network(**batch).loss
        self.mean(loss)
        self.log("loss", loss, on_epoch=True, sync_dist=True)
        self.log("mean", self.mean, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.validation_mean(self.network(**batch).loss)
        self.log("score", self.validation_mean)

    def configure_optimizers(self):
        trained = [each for each in self.parameters() if each.requires_grad]
        optimizer = MasterWeights(trained) if settings.halves else torch.optim.AdamW(trained, 1e-3)
        steps = self.trainer.estimated_stepping_batches
        by_step = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / (steps + 1))
        return [optimizer], [{"scheduler": by_step, "interval": "step"}]

    def on_train_start(self):
        killer.at("recovery")

    def on_train_epoch_end(self):
        killer.at("epoch")

    def on_train_end(self):
        killer.at("end")


class Adapted(Model):
    def configure_model(self):
        if self.network is None:
            self.network = network()
            self.network.transformer.h[0].requires_grad_(False).eval()


class LateHandler(pl.Callback):
    """As in plain Lightning, a handler that is installed during fit() lasts until its end."""

    is_installed = False

    def on_train_start(self, *_):
        if not self.is_installed:
            signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        self.is_installed = True
        assert signal.getsignal(signal.SIGUSR2) is signal.SIG_IGN


class Hours(pl.callbacks.Timer):
    def setup(self, trainer, *_, **__):
        self.time_elapsed = lambda *_: 3600 * trainer.global_step


def extras():
    yield LateHandler()
    if settings.hours:
        yield Hours({"hours": settings.hours})
    if settings.averages:
        by_epoch = {"update_every_n_steps": 0, "update_starting_at_epoch": 0}
        yield pl.callbacks.EMAWeightAveraging(decay=0.5, **(by_epoch if settings.averages == "epoch" else {}))


class Saver(ModelCheckpoint):
    def on_validation_end(self, *arguments):
        super().on_validation_end(*arguments)
        killer.at("save")


def train(run):
    model = Adapted() if settings.adapts else Model()
    saver = Saver(monitor="score", save_top_k=2, save_last=True)
    stopping = EarlyStopping("score", min_delta=1.0, patience=settings.patience)
    trainer = pl.Trainer(
        strategy=ElasticStrategy(commit_every=settings.every) if run == "elastic" else HorovodStrategy(),
        accelerator="cpu",
        precision="bf16-mixed" if settings.bf16 else 32,
        max_epochs=settings.epochs,
        accumulate_grad_batches=settings.accumulate,
        gradient_clip_val=1.0,
        val_check_interval=2 * settings.accumulate,
        logger=CSVLogger(run),
        log_every_n_steps=1,
        callbacks=[stopping, LearningRateMonitor(), *extras(), *([saver] if settings.saves else [])],
        enable_checkpointing=bool(settings.saves),
        enable_model_summary=False,
        enable_progress_bar=settings.model == "tiny",
    )
    if settings.before:
        trainer.validate(model, verbose=False)
    with kills(run, lambda: trainer.global_step):
        trainer.fit(model, ckpt_path=settings.resume or None)
    assert signal.getsignal(signal.SIGUSR2) is signal.SIG_DFL
    steps, waited, best = trainer.global_step, stopping.wait_count, saver.best_model_path.partition(run)[2]
    log = Path(trainer.log_dir, "metrics.csv").read_text()
    score = trainer.validate(model, verbose=False)[0]["score"]
    report(run, model.network, steps=steps, log=log, best=best.rpartition("/")[2], waited=waited, score=score)


for each in settings.runs.split(","):
    train(each)
