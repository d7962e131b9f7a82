"""Horovod's callbacks."""

from collections.abc import Iterable, MutableMapping
from typing import Any

import numpy as np

from roundel import numpy as arrays
from roundel.common import arguments, objects
from roundel.common.drift_watch import coming_broadcasts
from roundel.common.variables import COPIES, check_whole
from roundel.keras import versions
from roundel.keras.base_callback import Callback, stock
from roundel.keras.optimizer import without_local
from roundel.keras.schedules import LearningRateScheduleCallback, LearningRateWarmupCallback

__all__ = [
    "BestModelCheckpoint", "BroadcastGlobalVariablesCallback", "LearningRateScheduleCallback",
    "LearningRateWarmupCallback", "MetricAverageCallback",
]  # fmt: skip


class BroadcastGlobalVariablesCallback(Callback):
    """Once, after the first batch, which has made the optimizer's variables. `device` has no effect.

    It leaves out `local_variables` and those that are local to the optimizer, with their slots.
    """

    def __init__(
        self, root_rank: int, device: str = "", local_variables: Iterable[Any] | None = None
    ) -> None:
        super().__init__()
        self.root_rank = root_rank
        self.broadcast_done = False
        self._local = list(local_variables or ())
        for variable in self._local:
            if not hasattr(variable, "assign"):
                raise ValueError(f"local_variables must be variables, not {arguments.describe(variable)}")

    def on_train_begin(self, logs: Any = None) -> None:
        if not self.broadcast_done:
            coming_broadcasts.add(self)  # With steps_per_execution, the first batch has many steps.

    def on_train_end(self, logs: Any = None) -> None:
        coming_broadcasts.discard(self)

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        if self.broadcast_done:
            return
        # `variables` would also have the seeds of Keras 3, and ranks must not draw alike.
        everything = [*self.model.weights, *versions.variables_of_optimizer(self.model.optimizer)]
        variables = without_local(self.model.optimizer, everything, self._local)
        check_whole(variables)
        values = [self._spread(index, value) for index, value in enumerate(versions.read(variables))]
        versions.write(variables, values)
        self.broadcast_done = True
        coming_broadcasts.discard(self)

    def _spread(self, index: int, value: arrays.Array) -> Any:
        name = f"variable {index} of the model and its optimizer"
        parts = COPIES.split(value)
        if parts is None:
            return objects.broadcast_object(value, self.root_rank, name)
        return COPIES.rebuild(arrays.broadcast(parts[0], self.root_rank, name), parts[1])


class MetricAverageCallback(Callback):
    """At the end of an epoch, each number of the logs becomes its mean over the ranks that have it.

    Put it ahead of the callbacks that read them. `device` has no effect.
    """

    def __init__(self, device: str = "") -> None:
        super().__init__()

    def on_epoch_end(self, epoch: int, logs: MutableMapping[str, Any] | None = None) -> None:
        logs = {} if logs is None else logs
        own = {key: np.asarray(value) for key, value in logs.items()}
        own = {key: value for key, value in own.items() if value.dtype.kind in "biuf"}
        everyones = objects.allgather_object(own, "metrics of the epoch")
        for key in own:
            mean = np.mean([each[key] for each in everyones if key in each], axis=0, dtype=np.float64)
            logs[key] = mean if mean.ndim else float(mean)


class BestModelCheckpoint(Callback, stock.ModelCheckpoint):
    """Keeps the best model. Set its `filepath` before training; a Spark estimator does."""

    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        mode: str = "auto",
        save_freq: str | int = "epoch",
        *,
        save_weights_only: bool = False,
    ) -> None:
        suffix = ".weights.h5" if save_weights_only else ".keras"  # Keras 3 checks it.
        super().__init__(suffix, monitor, verbose, True, save_weights_only, mode, save_freq)
        self.filepath: Any = None

    def on_train_begin(self, logs: Any = None) -> None:
        if self.filepath is None:
            raise ValueError("BestModelCheckpoint has no file yet; set its `filepath` before fit()")
        super().on_train_begin(logs)
