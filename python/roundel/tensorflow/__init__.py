"""Horovod's API for TensorFlow. Graphs get only TensorFlow's own ops, so they load without Roundel."""

from typing import Any

from roundel.common.exceptions import HorovodInternalError as HorovodInternalError
from roundel.tensorflow import elastic as elastic
from roundel.tensorflow import xla
from roundel.tensorflow.compression import Compression as Compression
from roundel.tensorflow.functions import *  # noqa: F403
from roundel.tensorflow.mpi_ops import *  # noqa: F403
from roundel.tensorflow.mpi_ops import _allreduce as _allreduce
from roundel.tensorflow.optimizer import DistributedOptimizer as DistributedOptimizer
from roundel.tensorflow.tape import *  # noqa: F403

xla.keep_keras_off_it()


# Late, since it depends on which Keras the program has imported.
def __getattr__(name: str) -> Any:
    if name == "SyncBatchNormalization":
        from roundel.tensorflow import sync_batch_norm

        return sync_batch_norm.SyncBatchNormalization
    if name == "__all__":
        return [*(each for each in globals() if not each.startswith("_")), "SyncBatchNormalization"]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
