"""Batch normalisation over the batches of all ranks, for the Keras that the program uses."""

from typing import Any

import tensorflow as tf

from roundel.common import process_sets
from roundel.keras.versions import is_keras_2, keras_in_use
from roundel.tensorflow import mpi_ops
from roundel.tensorflow.tensors import Tensor

_keras = keras_in_use()


@_keras.saving.register_keras_serializable("roundel")
class SyncBatchNormalization(_keras.layers.BatchNormalization):  # type: ignore[name-defined]
    """Each rank counts alike, whatever the size of its batch."""

    def __init__(self, fused: bool | None = False, **kwargs: Any) -> None:
        if fused is not False:
            raise ValueError("a fused batch normalisation cannot be synchronised; use fused=False")
        if is_keras_2(_keras):
            kwargs["fused"] = False
        if not kwargs.get("name"):
            kwargs["name"] = "sync_batch_normalization"
        super().__init__(**kwargs)

    @tf.autograph.experimental.do_not_convert
    def _moments(self, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        own_mean, own_variance = super()._moments(*args, **kwargs)
        if not process_sets.has_peers(process_sets.global_process_set):
            return own_mean, own_variance
        # In float64, since the variance is a difference of large numbers where the mean is large.
        mean, variance = tf.cast(own_mean, tf.float64), tf.cast(own_variance, tf.float64)
        own = tf.stack([mean, variance + mean * mean])
        # The scope has Keras's number for the model, in which ranks may differ. A function keeps the order.
        both = mpi_ops.allreduce(own, name="batch_statistics", ignore_name_scope=tf.inside_function())
        mean, square = tf.unstack(both, 2)
        return tf.cast(mean, own_mean.dtype), tf.cast(tf.maximum(square - mean * mean, 0), own_variance.dtype)
