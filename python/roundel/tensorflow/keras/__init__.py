"""The same as roundel.keras, but for the order of DistributedOptimizer's parameters."""

from typing import Any

from roundel.common import arguments
from roundel.common.basics import *  # noqa: F403
from roundel.common.basics import Average
from roundel.common.objects import *  # noqa: F403
from roundel.common.process_sets import *  # noqa: F403
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.keras import PartialDistributedOptimizer as PartialDistributedOptimizer
from roundel.keras.loading import *  # noqa: F403
from roundel.keras.values import *  # noqa: F403
from roundel.tensorflow.compression import Compression as Compression
from roundel.tensorflow.keras import callbacks as callbacks
from roundel.tensorflow.keras import elastic as elastic


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> Any:
    """Gives an optimizer of a subclass with the same name. `name` and `groups` have no effect."""
    terms = (compression, sparse_as_dense, gradient_predivide_factor, op)
    return PartialDistributedOptimizer(
        optimizer,
        name,
        device_dense,
        device_sparse,
        *terms,
        backward_passes_per_step,
        average_aggregated_gradients,
        arguments.read_groups(num_groups, groups),
        process_set,
        scale_local_gradients=scale_local_gradients,
    )
