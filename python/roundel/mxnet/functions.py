"""Giving every rank the root's parameters or object."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import mxnet as mx

from roundel.common import arguments
from roundel.common.objects import allgather_object, broadcast_object
from roundel.mxnet.mpi_ops import broadcast_

__all__ = ["allgather_object", "broadcast_object", "broadcast_parameters"]


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """In place. A parameter whose shape is not known yet is broadcast when it is initialised."""
    if not isinstance(params, Mapping | mx.gluon.ParameterDict):
        raise ValueError(
            f"broadcast_parameters takes net.collect_params() or a dict, not {arguments.describe(params)}"
        )
    for index, (_, value) in enumerate(sorted(params.items())):
        # Gluon numbers its blocks, so their own names may differ between ranks.
        spread = functools.partial(broadcast_, root_rank=root_rank, name=f"{prefix or ''}parameter {index}")
        try:
            spread(value.data() if isinstance(value, mx.gluon.Parameter) else value)
        except mx.gluon.parameter.DeferredInitializationError:
            _once_initialised(value, spread)


def _once_initialised(parameter: Any, use: Callable[[Any], object]) -> None:
    initialise = parameter._init_impl

    def initialise_and_use(*args: Any, **kwargs: Any) -> None:
        initialise(*args, **kwargs)
        vars(parameter).pop("_init_impl", None)
        use(parameter.data())

    parameter._init_impl = initialise_and_use
