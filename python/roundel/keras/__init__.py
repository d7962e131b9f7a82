"""Horovod's API for Keras 3 on TensorFlow or PyTorch, and for Keras 2."""

from typing import Any

from roundel.common import arguments
from roundel.common.basics import *  # noqa: F403
from roundel.common.basics import Average
from roundel.common.compression import NoneCompressor
from roundel.common.gradient_lists import Terms
from roundel.common.objects import *  # noqa: F403
from roundel.common.process_sets import *  # noqa: F403
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.keras import callbacks as callbacks
from roundel.keras import elastic as elastic
from roundel.keras.loading import *  # noqa: F403
from roundel.keras.optimizer import copy_unless_built, distribute
from roundel.keras.values import *  # noqa: F403
from roundel.keras.versions import framework

Compression = framework().Compression


def DistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = NoneCompressor,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    num_groups: int = 0,
    groups: Any = None,
    **more: Any,
) -> Any:
    """Gives an optimizer of a subclass with the same name. `name` and `groups` have no effect.

    `more` are the further keywords of PartialDistributedOptimizer.
    """
    terms = (compression, sparse_as_dense, gradient_predivide_factor, op)
    groups = arguments.read_groups(num_groups, groups)
    return PartialDistributedOptimizer(
        optimizer, name, device_dense, device_sparse, *terms, groups=groups, **more
    )


def PartialDistributedOptimizer(
    optimizer: Any,
    name: str | None = None,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = NoneCompressor,
    sparse_as_dense: bool = False,
    gradient_predivide_factor: float = 1.0,
    op: int = Average,
    backward_passes_per_step: int = 1,
    average_aggregated_gradients: bool = False,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> Any:
    """The gradients of `local_layers` are not reduced."""
    arguments.read_groups(0, groups)
    terms = Terms(
        op=op,
        predivide=gradient_predivide_factor,
        compression=compression,
        process_set=process_set,
        sparse_as_dense=sparse_as_dense,
        passes_per_step=backward_passes_per_step,
        averages_passes=average_aggregated_gradients,
        scales_local=scale_local_gradients,
        device_dense=device_dense,
        device_sparse=device_sparse,
    )
    return distribute(copy_unless_built(optimizer), terms, local_layers)
