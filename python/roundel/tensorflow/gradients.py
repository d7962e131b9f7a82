"""The collectives on dense tensors, with Horovod's rules for their gradients.

A name is one that bridge.name_for has given.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from roundel.common.basics import Average, Sum
from roundel.common.process_sets import ProcessSet, id_of
from roundel.tensorflow import bridge, packing, place
from roundel.tensorflow.tensors import Tensor, collectives, is_on_gpu

Rule: TypeAlias = Callable[[Sequence[Tensor]], Sequence[Tensor]]


def _apply(forward: Rule, backward: Rule, tensors: Sequence[Tensor]) -> list[Tensor]:
    def with_rule(*inputs: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
        def rule(*gradients: Tensor) -> list[Tensor]:
            dense = [
                tf.zeros_like(output) if gradient is None else tf.convert_to_tensor(gradient)
                for gradient, output in zip(gradients, outputs, strict=True)
            ]
            return list(backward(dense))

        outputs = list(forward(inputs))
        return outputs, rule

    if not any(tensor.dtype.is_floating for tensor in tensors):
        return list(forward(tensors))
    return list(tf.custom_gradient(with_rule)(*tensors))


def _for_gradient(name: str | None) -> str | None:
    return bridge.name_for(name and f"{name}_grad", "gradient")


def with_open_rows(tensor: Tensor) -> Any:
    shape = [None, *tensor.shape[1:]] if tensor.shape.rank else None
    return tf.TensorSpec(shape, tensor.dtype)


def _by_device(
    operation: Callable[[list[Tensor], str | None], list[Tensor]], tensors: Sequence[Tensor], name: str | None
) -> list[Tensor]:
    """A group has one device, and TensorFlow keeps some tensors on the host whatever it is told."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.backing_device if is_on_gpu(tensor) else ""].append(index)
    results: dict[int, Tensor] = {}
    for group in groups.values():
        results.update(zip(group, operation([tensors[index] for index in group], name), strict=True))
    return [results[index] for index in range(len(tensors))]


def gather(tensors: Sequence[Tensor], name: str | None, process_set: ProcessSet) -> list[Tensor]:
    """Of eager tensors."""
    return _by_device(
        lambda group, name: collectives.allgather(group, name, process_set, blocks=True).result(),
        tensors,
        name,
    )


def allreduce(
    tensors: Sequence[Tensor],
    name: str | None,
    op: int,
    prescale: float,
    postscale: float,
    process_set: ProcessSet,
) -> list[Tensor]:
    def start(group: list[Tensor], name: str | None) -> list[Tensor]:
        if len(group) > 1 and is_on_gpu(group[0]):
            return packing.allreduce(group, name, op, prescale, postscale, process_set)
        return collectives.allreduce(
            group, name, op, prescale, postscale, process_set, in_place=False, blocks=True
        ).result()

    return _apply(
        lambda inputs: bridge.collective(lambda *eager: _by_device(start, eager, name), inputs, inputs),
        lambda gradients: allreduce(gradients, _for_gradient(name), op, prescale, postscale, process_set),
        tensors,
    )


def allgather(tensors: Sequence[Tensor], name: str | None, process_set: ProcessSet) -> list[Tensor]:
    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        rows = tf.stack([tf.shape(tensor, tf.int64)[0] for tensor in tensors])
        counting = _for_gradient(name)

        def count_before(own: Tensor) -> list[Tensor]:
            (all_rows,) = gather([own[None]], counting, process_set)
            return [tf.reduce_sum(all_rows[: process_set.rank()], 0)]

        (firsts,) = bridge.collective(count_before, [rows], [rows])
        means = allreduce(gradients, _for_gradient(name), Average, 1.0, 1.0, process_set)
        return [mean[firsts[index] : firsts[index] + rows[index]] for index, mean in enumerate(means)]

    return _apply(
        lambda inputs: bridge.collective(
            lambda *eager: gather(eager, name, process_set), inputs, list(map(with_open_rows, inputs))
        ),
        backward,
        tensors,
    )


def broadcast(
    tensors: Sequence[Tensor], root_rank: int, name: str | None, process_set: ProcessSet
) -> list[Tensor]:
    def spread(*eager: Tensor) -> list[Tensor]:
        names = [name] if len(eager) == 1 else [name and f"{name} {index}" for index in range(len(eager))]
        pending = [
            collectives.broadcast(
                tensor, root_rank, each, process_set, in_place=False, blocks=len(eager) == 1
            )
            for tensor, each in zip(eager, names, strict=True)
        ]
        return [each.result() for each in pending]

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        means = allreduce(gradients, _for_gradient(name), Average, 1.0, 1.0, process_set)
        is_root = tf.equal(place.rank_op(), root_rank)
        return [tf.where(is_root, mean, tf.zeros_like(mean)) for mean in means]

    return _apply(lambda inputs: bridge.collective(spread, inputs, inputs), backward, tensors)


def alltoall(
    tensor: Tensor, splits: Tensor | None, name: str | None, process_set: ProcessSet
) -> tuple[Tensor, Tensor]:
    """Splits are int64, both ways."""
    received = None

    def exchange(data: Tensor, rows: Tensor | None = None) -> tuple[Tensor, list[int]]:
        if rows is not None and rows.shape.rank != 1:
            raise ValueError(f"splits must be one whole number for each rank, not of shape {rows.shape}")
        send = None if rows is None else rows.numpy().tolist()
        return collectives.alltoall(data, send, name, process_set, blocks=True).result()

    def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
        nonlocal received
        output, received = bridge.collective(
            exchange,
            [inputs[0]] if splits is None else [inputs[0], splits],
            [with_open_rows(inputs[0]), tf.TensorSpec([None], tf.int64)],
        )
        return [output]

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        sent, _ = alltoall(gradients[0], received, _for_gradient(name), process_set)
        # Rows beyond the splits went nowhere.
        return [tf.concat([sent, tf.zeros_like(tensor[tf.shape(sent)[0] :])], 0)]

    return _apply(forward, backward, [tensor])[0], received


def reducescatter(
    tensors: Sequence[Tensor],
    name: str | None,
    op: int,
    prescale: float,
    postscale: float,
    process_set: ProcessSet,
) -> list[Tensor]:
    def start(group: list[Tensor], name: str | None) -> list[Tensor]:
        return collectives.reducescatter(
            group, name, op, prescale, postscale, process_set, blocks=True
        ).result()

    def backward(gradients: Sequence[Tensor]) -> list[Tensor]:
        size = place.size_op(id_of(process_set)) if op == Sum else 1
        scaled = [each * tf.cast(size, each.dtype) * (prescale * postscale) for each in gradients]
        return allgather(scaled, _for_gradient(name), process_set)

    return _apply(
        lambda inputs: bridge.collective(
            lambda *eager: _by_device(start, eager, name), inputs, list(map(with_open_rows, inputs))
        ),
        backward,
        tensors,
    )
