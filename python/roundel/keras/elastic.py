"""Elastic training with Keras. List the callbacks that update the state ahead of the one that commits it."""

from typing import Any

from roundel.keras.base_callback import Callback
from roundel.keras.state import KerasState
from roundel.keras.versions import framework

__all__ = ["CommitStateCallback", "KerasState", "UpdateBatchStateCallback", "UpdateEpochStateCallback", "run"]

run = framework().elastic.run


class CommitStateCallback(Callback):
    """Commits after so many batches, and at the end of each epoch."""

    def __init__(self, state: Any, batches_per_commit: int = 1) -> None:
        super().__init__()
        if batches_per_commit < 1:
            raise ValueError(f"batches_per_commit must be at least 1, not {batches_per_commit}")
        self.state = state
        self.batches_per_commit = batches_per_commit
        self._batches = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._batches = 0  # A newcomer must commit when the others do.

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        self._batches += 1
        # fit() cannot resume an epoch that has no batch left, so that commit waits for the epoch's end.
        is_last = getattr(self.state, "batch", -1) == self.params.get("steps")
        if self._batches % self.batches_per_commit == 0 and not is_last:
            self.state.commit()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.commit()


class _TrueOnce:
    """fit() reads stop_training after each batch and after each epoch. This ends only the epoch."""

    _has_been_read = False

    def __bool__(self) -> bool:
        was_read, self._has_been_read = self._has_been_read, True
        return not was_read


class UpdateBatchStateCallback(Callback):
    """Keeps in `state.batch` how many batches of the epoch are done, and shortens a resumed epoch by them."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state
        self._done_before = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._done_before = self.state.batch

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        # Already here, in case that the commit's callback comes first. A failure rolls it back.
        self.state.batch = self._done_before + batch + 1

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        self.on_batch_begin(batch)
        steps = self.params.get("steps")
        if self._done_before and steps and self.state.batch >= steps and not self.model.stop_training:
            self.model.stop_training = _TrueOnce()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.batch = 0


class UpdateEpochStateCallback(Callback):
    """Counts finished epochs in `state.epoch`."""

    def __init__(self, state: Any) -> None:
        super().__init__()
        self.state = state

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.state.epoch += 1
