"""The workers' side of training with PyTorch."""

import copy
import inspect
import io
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from roundel.common import basics
from roundel.numpy import Array
from roundel.spark import gpus
from roundel.spark.common.plan import Plan, Run, TrainingResult, in_shape
from roundel.spark.common.reader import Batch
from roundel.spark.torch import forward
from roundel.torch import mpi_ops
from roundel.torch.compression import Compression
from roundel.torch.functions import broadcast_parameters
from roundel.torch.optimizer import DistributedOptimizer

_CLASS_LOSSES = (torch.nn.functional.cross_entropy, torch.nn.functional.nll_loss)


def train(plan: Plan) -> TrainingResult | None:
    basics.init()
    run = Run(plan)
    trainer = _Trainer(run)
    batches = run.training_batches()
    for epoch in run.epochs:
        torch.manual_seed(hash((run.progress.seed, epoch, basics.rank())))
        record = {"epoch": epoch, "train": trainer.go_through(batches, run.steps, learns=True)}
        if run.validation_steps:
            record["validation"] = trainer.go_through(
                run.validation_batches(), run.validation_steps, learns=False
            )
        if basics.rank() == 0:
            run.end_epoch(record, trainer.state())
            if run.values["verbose"]:
                print(record)
    return run.finish(trainer.model.cpu().state_dict(), trainer.widths) if basics.rank() == 0 else None


class _Trainer:
    def __init__(self, run: Run) -> None:
        self._values = values = run.values
        self.model: torch.nn.Module = values["model"]
        optimizer = values["optimizer"]
        if torch.cuda.is_available():
            torch.cuda.set_device(gpus.own_device())
            self.model.cuda()
        with torch.no_grad():  # This also gives lazy modules their parameters.
            batch = next(run.training_batches())
            self.model.eval()
            self.widths = [
                each.numel() // len(batch[values["label_cols"][0]]) for each in self._outputs(batch)
            ]
        own = optimizer.state_dict()
        if run.progress.state:
            with run.resuming():
                saved = torch.load(io.BytesIO(run.progress.state), map_location="cpu", weights_only=True)
                self.model.load_state_dict(saved["model"])
                own["state"] = saved["optimizer"]
        optimizer.load_state_dict(own)  # This also takes its state to the model's device.
        broadcast_parameters(self.model.state_dict(), 0)
        self._optimizer = DistributedOptimizer(
            optimizer,
            self.model.named_parameters(),
            values["gradient_compression"] or Compression.none,
            values["backward_passes_per_step"],
        )
        self._losses = values["loss"] or [make() for make in values["loss_constructors"]]
        for loss in self._losses:
            if isinstance(loss, torch.nn.Module):
                loss.to(next(self.model.parameters()).device)

    def state(self) -> bytes:
        data = io.BytesIO()
        torch.save(
            {"model": self.model.state_dict(), "optimizer": self._optimizer.state_dict()["state"]}, data
        )
        return data.getvalue()

    def _outputs(self, batch: Batch) -> list[Tensor]:
        values = self._values
        return forward.outputs_of(
            self.model, batch, values["feature_cols"], values["input_shapes"], values["label_cols"]
        )

    def go_through(self, batches: Iterator[Batch], steps: int, *, learns: bool) -> dict[str, Any]:
        """Gives the means over all ranks' rows: the loss, and each metric of each label."""
        self.model.train(learns)
        self._optimizer.zero_grad()
        totals, rows = torch.zeros((), dtype=torch.float64), 0
        for step, batch in enumerate(itertools.islice(batches, steps), start=1):
            with torch.set_grad_enabled(learns):
                loss, metrics = self._judge(batch)
            if learns:
                loss.backward()
                if step % self._values["backward_passes_per_step"] == 0 or step == steps:
                    self._optimizer.step()
                    self._optimizer.zero_grad()
            count = len(batch[self._values["label_cols"][0]])
            totals = totals + torch.tensor([loss.item(), *metrics], dtype=torch.float64) * count
            rows += count
        if learns:
            broadcast_parameters(dict(self.model.named_buffers()), 0)  # So that all validate what is saved.
        mean_loss, *means = mpi_ops.allreduce(totals / rows, name="metrics of the epoch").tolist()
        rest = iter(means)
        labels, functions = self._values["label_cols"], self._values["metrics"] or ()
        return {
            "loss": mean_loss,
            "all_metrics": [{label: next(rest) for label in labels} for _ in functions],
        }

    def _judge(self, batch: Batch) -> tuple[Tensor, list[float]]:
        values, outputs = self._values, self._outputs(batch)
        shapes = values["label_shapes"] or [None] * len(outputs)
        columns = zip(values["label_cols"], shapes, outputs, self._losses, strict=True)
        labels = [
            _label(in_shape(name, batch[name], shape), shape, output, loss)
            for name, shape, output, loss in columns
        ]
        name = values["sample_weight_col"]
        weights = None if name is None else torch.tensor(batch[name]).to(outputs[0])
        factors = values["loss_weights"] or [1] * len(labels)
        terms = zip(factors, self._losses, outputs, labels, strict=True)
        parts = [
            factor * _loss(function, output, label, weights) for factor, function, output, label in terms
        ]
        loss = torch.stack(parts).sum()
        metrics = [
            float(metric(output.detach(), label))
            for metric in values["metrics"] or ()
            for output, label in zip(outputs, labels, strict=True)
        ]
        return loss, metrics


def _label(array: Array, shape: Any, output: Tensor, loss: Any) -> Tensor:
    """It is like its output if it has as many numbers. Otherwise integers are classes."""
    label = torch.tensor(array, device=output.device)
    if label.numel() == output.numel():
        return label.to(output.dtype).view(label.shape if shape else output.shape)
    wants_classes = isinstance(loss, torch.nn.CrossEntropyLoss | torch.nn.NLLLoss) or loss in _CLASS_LOSSES
    return label.to(output.dtype) if label.is_floating_point() and not wants_classes else label.long()


def _loss(function: Callable[..., Tensor], output: Tensor, label: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return function(output, label).mean()
    if hasattr(function, "reduction"):
        function = copy.copy(function)
        vars(function)["reduction"] = "none"
    takes_reduction = "reduction" in inspect.signature(function).parameters
    losses = function(output, label, **({"reduction": "none"} if takes_reduction else {}))
    if losses.dim() == 0:
        raise ValueError("with sample_weight_col, a loss must give a value for each row, or take `reduction`")
    return (losses.reshape(len(weights), -1).mean(1) * weights.flatten()).mean()
