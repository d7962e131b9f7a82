"""Giving every rank the root's parameters or object."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import mxnet as mx

from roundel.common import arguments, objects
from roundel.mxnet import errors
from roundel.mxnet.mpi_ops import broadcast_
from roundel.mxnet.tensors import check_sendable

__all__ = ["allgather_object", "broadcast_object", "broadcast_parameters"]

allgather_object = errors.as_mxnets()(objects.allgather_object)
broadcast_object = errors.as_mxnets()(objects.broadcast_object)


def broadcast_parameters(params: Any, root_rank: int = 0, prefix: str | None = None) -> None:
    """In place. A parameter whose shape is not known yet is broadcast when it is initialised."""
    if not isinstance(params, Mapping | mx.gluon.ParameterDict):
        raise ValueError(
            f"broadcast_parameters takes net.collect_params() or a dict, not {arguments.describe(params)}"
        )
    names = sorted(params.keys(), key=in_order_of_making)
    values = [params[name] for name in names]
    for name, value in zip(names, values, strict=True):
        if not _is_deferred(value):
            check_sendable(_array_of(value), name)
    # Only the root may have loaded a checkpoint, and so know the shapes.
    shapes = allgather_object([None if _is_deferred(each) else each.shape for each in values], "shapes")
    if len(set(map(len, shapes))) > 1:
        raise ValueError(f"the ranks have {list(map(len, shapes))} parameters; give them all the same model")
    for index, value in enumerate(values):
        spread = functools.partial(broadcast_, root_rank=root_rank, name=f"{prefix or ''}parameter {index}")
        shape = next((each[index] for each in shapes if each[index] is not None), None)
        if shape is None:
            _once_initialised(value, spread)
            continue
        if _is_deferred(value):
            value.shape = shape
            value._finish_deferred_init()
        spread(_array_of(value))


def in_order_of_making(name: str) -> list[str | int]:
    """Gluon numbers its blocks as they are made, and ranks may have begun at different numbers."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", str(name)))]


def _array_of(value: Any) -> Any:
    return value.data() if isinstance(value, mx.gluon.Parameter) else value


def _is_deferred(value: Any) -> bool:
    return isinstance(value, mx.gluon.Parameter) and bool(value._deferred_init)


def _once_initialised(parameter: Any, use: Callable[[Any], object]) -> None:
    initialise = parameter._init_impl

    def initialise_and_use(*args: Any, **kwargs: Any) -> None:
        initialise(*args, **kwargs)
        vars(parameter).pop("_init_impl", None)
        use(parameter.data())

    parameter._init_impl = initialise_and_use
