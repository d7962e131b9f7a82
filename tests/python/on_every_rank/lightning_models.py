"""Modules and callbacks for check_lightning.py, each with a feature of Lightning's manual."""

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import BaseFinetuning
from torch import nn
from torchmetrics import CatMetric, MeanSquaredError, MetricCollection, PearsonCorrCoef


def sgd(parameters):
    """Unlike Adam, it hides no wrong scale of the gradients."""
    return torch.optim.SGD(parameters, 0.05, momentum=0.5)


class Regression(pl.LightningModule):
    """A batch's last column is the target."""

    def __init__(self):
        super().__init__()
        self.body, self.norm, self.head = nn.Linear(4, 6), nn.Identity(), nn.Linear(6, 1)

    def forward(self, batch):
        return self.head(self.norm(self.body(batch[:, :-1])).tanh()).squeeze(1)

    def loss(self, batch):
        return (self(batch) - batch[:, -1]).square().mean()

    def training_step(self, batch):
        return self.loss(batch)

    def validation_step(self, batch):
        self.log("loss", self.loss(batch), sync_dist=True)
        self.log("largest", batch.max(), sync_dist=True, reduce_fx="max")
        self.log("rows", float(len(batch)), sync_dist=True, reduce_fx="sum")

    def test_step(self, batch):
        self.validation_step(batch)

    def configure_optimizers(self):
        optimizer = sgd(self.parameters())
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


class Normalised(Regression):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(6)
        self.register_buffer("offset", torch.randn(5), persistent=False)

    def forward(self, batch):
        return super().forward(batch + self.offset)


class SinglePrecision(Regression):
    """Autocast leaves float64 as it is."""

    def setup(self, stage):
        self.float()

    def loss(self, batch):
        return super().loss(batch.float())


class Measured(Regression):
    def __init__(self):
        super().__init__()
        self.error, self.training_error, self.seen = MeanSquaredError(), MeanSquaredError(), CatMetric()
        self.collection = MetricCollection({"correlation": PearsonCorrCoef()})

    def training_step(self, batch):
        self.training_error(self(batch), batch[:, -1])
        self.log("training error", self.training_error, on_step=True, on_epoch=True)
        return self.loss(batch)

    def validation_step(self, batch):
        self.error(self(batch), batch[:, -1])
        self.collection.update(self(batch), batch[:, -1])
        self.seen.update(batch[: 1 + self.global_rank, 0])
        self.log("error", self.error, sync_dist=True)
        self.log_dict(self.collection)
        self.log("own", self.loss(batch))

    def on_validation_epoch_end(self):
        self.log("seen", self.seen.compute().sum())
        self.seen.reset()


class Plateau(Measured):
    monitor = "error"

    def configure_optimizers(self):
        optimizer = sgd(self.parameters())
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(
            optimizer, factor=0.5, patience=0, threshold=0.1
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": self.monitor}}


class RankwisePlateau(Plateau):
    """Rank 0's metric improves, and the mean does not."""

    monitor = "rankwise"

    def on_validation_epoch_end(self):
        self.log("rankwise", 9.0 + self.current_epoch * (2 if self.global_rank else -2))


class Contrastive(Regression):
    def training_step(self, batch):
        every = self.all_gather(self(batch), sync_grads=True)
        return self.loss(batch) + (every.flatten()[:, None] - self(batch)).square().mean()


class Preparing(Regression):
    """Lightning makes a group on Gloo, to wait for the rank that prepares."""

    def prepare_data(self):
        self.register_buffer("prepared", torch.ones(1))

    def setup(self, stage):
        self.prepared_here = float(hasattr(self, "prepared"))
        self._buffers.pop("prepared", None)

    def on_validation_epoch_end(self):
        self.log("prepared", self.prepared_here)


class Branching(Regression):
    """One layer is used by rank 0 alone, and one by no rank."""

    def __init__(self):
        super().__init__()
        self.sometimes, self.never = nn.Linear(5, 1), nn.Linear(5, 1)

    def training_step(self, batch):
        return self.loss(batch) + (self.sometimes(batch).square().mean() if self.global_rank == 0 else 0)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, weight_decay=0.1)


class Anchored(Regression):
    """It copies its weights when it makes its optimizer, as Lookahead and master weights do."""

    def configure_optimizers(self):
        self.anchor = self.head.weight.detach().clone()
        return sgd(self.parameters())

    def training_step(self, batch):
        return self.loss(batch) + (self.head.weight - self.anchor).square().sum()


class Inspecting(Regression):
    def on_after_backward(self):
        nn.utils.clip_grad_norm_(self.parameters(), 0.05)


class Manual(Regression):
    """It accumulates over two batches, and clips."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers()
        with optimizer.toggle_model(sync_grad=batch_idx % 2 == 1):
            self.manual_backward(self.loss(batch))
        if batch_idx % 2 == 1:
            self.clip_gradients(optimizer, 0.1, "norm")
            optimizer.step()
            optimizer.zero_grad()
            self.lr_schedulers().step()


class TwoPlayers(Manual):
    def training_step(self, batch):
        for optimizer in self.optimizers():
            self.toggle_optimizer(optimizer)
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()
            self.untoggle_optimizer(optimizer)

    def configure_optimizers(self):
        return [sgd(self.body.parameters()), sgd(self.head.parameters())]


class PlainBackward(Manual):
    def training_step(self, batch):
        self.zero_grad()
        self.loss(batch).backward()
        self.optimizers(use_pl_optimizer=False).step()


class AssignedGradients(Manual):
    def training_step(self, batch):
        gradients = torch.autograd.grad(self.loss(batch), list(self.parameters()))
        for parameter, gradient in zip(self.parameters(), gradients, strict=True):
            parameter.grad = gradient
        self.optimizers().step()


class SecondBackward(Regression):
    """As adversarial training does it."""

    def training_step(self, batch):
        self.batch = batch
        return self.loss(batch)

    def on_after_backward(self):
        self.loss(self.batch * 1.1).backward()


class LineSearch(Regression):
    def configure_optimizers(self):
        return torch.optim.LBFGS(self.parameters(), max_iter=2, line_search_fn="strong_wolfe")


class Finetuned(Regression):
    def configure_optimizers(self):
        return sgd([each for each in self.parameters() if each.requires_grad])


class Thaw(BaseFinetuning):
    def freeze_before_training(self, pl_module):
        self.freeze(pl_module.body)

    def finetune_function(self, pl_module, epoch, optimizer):
        if epoch == 1:
            self.unfreeze_and_add_param_group(pl_module.body, optimizer)


class NewHead(pl.Callback):
    """Replaces a layer and the optimizer. Only rank 0's values of the layer are those of a lone process."""

    def on_train_epoch_start(self, trainer, pl_module):
        if trainer.current_epoch == 1:
            torch.manual_seed(7 + trainer.global_rank)
            pl_module.head = nn.Linear(6, 1).double()
            trainer.strategy.setup_optimizers(trainer)
