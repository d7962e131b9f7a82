"""Refuses a model whose train_step changes its weights by something other than the distributed optimizer."""

import os
from typing import Any

import numpy as np

from roundel import numpy as arrays
from roundel.common import basics
from roundel.keras import versions
from roundel.keras.base_callback import Callback
from roundel.numpy import Array

# Hosts of different kinds may round differently. So a rank may be this far from rank 0, as a share of how far
# training has moved the weight, and of the weight itself.
_OF_MOVE, _OF_WEIGHT = 1e-2, 1e-6


class AveragingCheck(Callback):
    """Every rank has it, ahead of the callbacks that save. Make it once the ranks' weights are the same."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        is_on = basics.size() > 1 and os.environ.get("ROUNDEL_DRIFT_CHECK") != "0"
        self._weights = list(model.trainable_weights) if is_on else []
        self._initial = [_read(weight) for weight in self._weights]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self._weights:
            return
        own = list(map(_is_apart, map(_read, self._weights), self._initial))
        are_apart = arrays.allreduce(np.array(own, np.int32), "weights that differ", basics.Max)
        if are_apart.any():
            weight = self._weights[are_apart.argmax()]
            raise RuntimeError(
                f"the workers are training different models: {getattr(weight, 'path', weight.name)} is not "
                "the same on all of them. Only what train_step hands to self.optimizer is averaged, so "
                "change the weights through that alone. If they are meant to differ, and rank 0's to be "
                "kept, give backend_env={'ROUNDEL_DRIFT_CHECK': '0'}"
            )


def _read(weight: Any) -> Array:
    value = versions.read([weight])[0]
    return value.astype(np.complex64 if value.dtype.kind == "c" else np.float32).ravel().view(np.float32)


def _is_apart(own: Array, initial: Array) -> bool:
    first, norm = arrays.broadcast(own, 0, "a weight of rank 0"), np.linalg.norm
    return bool(norm(own - first) > _OF_MOVE * norm(first - initial) + _OF_WEIGHT * norm(first))
