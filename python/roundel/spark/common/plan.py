"""What an estimator tells its workers, and what both kinds of worker do with it."""

import contextlib
import pickle
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from roundel.common import basics
from roundel.common.objects import broadcast_object
from roundel.numpy import Array
from roundel.spark.common import checkpoint
from roundel.spark.common.reader import Batch, Group, Reader


@dataclass(frozen=True)
class Plan:
    framework: str
    values: bytes  # The estimator's. They are opened once the worker has chosen its GPU.
    training: Sequence[Group]
    validation: Sequence[Group]


@dataclass(frozen=True)
class TrainingResult:
    weights: Any
    history: list[Any]
    widths: list[int]  # How many numbers each output has in a row.


def columns_of(values: Mapping[str, Any]) -> list[str]:
    names = (*values["feature_cols"], *values["label_cols"], values["sample_weight_col"])
    return [name for name in dict.fromkeys(names) if name is not None]


def in_shape(name: str, array: Array, shape: Sequence[int | None] | None) -> Array:
    """The shape may begin with -1 or None, for the rows."""
    if shape is None:
        return array
    row = [
        -1 if size is None else size for size in (shape[1:] if shape and shape[0] in (-1, None) else shape)
    ]
    try:
        return array.reshape(len(array), *row)
    except ValueError:
        raise ValueError(
            f"a row of column {name!r} has {array[0].size} values, which do not make the shape {list(shape)}"
        ) from None


class Run:
    """A worker's view of a fit. Every rank makes it, after init()."""

    def __init__(self, plan: Plan) -> None:
        self.values: dict[str, Any] = pickle.loads(plan.values)
        self.progress: checkpoint.Checkpoint = broadcast_object(
            self._begin(plan.framework) if basics.rank() == 0 else None
        )
        values, size = self.values, basics.size()
        self.epochs = range(self.progress.epoch, self.progress.first_epoch + values["epochs"])
        self._training = self._reader(plan.training, "train", values["batch_size"], values["shuffle"])
        self._validation = self._reader(
            plan.validation, "val", values["val_batch_size"] or values["batch_size"]
        )
        self.steps: int = values["train_steps_per_epoch"] or self._training.batches_per_pass(size)
        self.validation_steps: int = (
            values["validation_steps_per_epoch"] or self._validation.batches_per_pass(size)
            if plan.validation
            else 0
        )

    def training_batches(self) -> Iterator[Batch]:
        return self._training.batches(basics.rank(), basics.size(), self.epochs.start * self.steps)

    def validation_batches(self, first: int = 0) -> Iterator[Batch]:
        return self._validation.batches(basics.rank(), basics.size(), first)

    @contextlib.contextmanager
    def resuming(self) -> Iterator[None]:
        """Around the loading of the checkpoint's state."""
        try:
            if self.progress.optimizer != self._optimizer_class():
                raise ValueError(f"its optimizer is {self.progress.optimizer}, not {self._optimizer_class()}")
            yield
        except (ValueError, RuntimeError, IndexError) as error:
            raise ValueError(
                f"the checkpoint of run_id={self.values['run_id']!r} does not fit this estimator; use "
                f"another run_id to start afresh: {error}"
            ) from None

    def end_epoch(self, record: Any, state: bytes) -> None:
        """For rank 0."""
        self.progress.epoch += 1
        self.progress.history.append(record)
        self.progress.state = state
        self.progress.write(self.values["store"], self.values["run_id"])

    def finish(self, weights: Any, widths: list[int]) -> TrainingResult:
        """For rank 0."""
        self.progress.first_epoch = self.progress.epoch
        self.progress.write(self.values["store"], self.values["run_id"])
        return TrainingResult(weights, self.progress.history, widths)

    def _begin(self, framework: str) -> checkpoint.Checkpoint:
        seed = self.values["random_seed"]
        found = checkpoint.read(self.values["store"], self.values["run_id"], framework)
        seed = secrets.randbits(31) if seed is None else int(seed) % 2**31
        return found or checkpoint.Checkpoint(framework, seed, self._optimizer_class())

    def _optimizer_class(self) -> str:
        return str(self.values["optimizer"].__class__.__name__)

    def _reader(self, groups: Sequence[Group], part: str, batch_size: int, shuffles: bool = False) -> Reader:
        values = self.values
        return Reader(
            store=values["store"],
            groups=groups,
            names=columns_of(values),
            batch_size=batch_size,
            seed=self.progress.seed if shuffles and values["shuffle_buffer_size"] != 0 else None,
            shuffle_rows=values["shuffle_buffer_size"],
            threads=values[f"{part}_reader_num_workers"],
            caches=values["inmemory_cache_all"],
            transform=values["transformation_fn"],
        )
