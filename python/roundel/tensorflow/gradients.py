"""TensorFlow's part in the collectives on dense tensors. A name is one that bridge.name_for has given."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from roundel.common.gradient_rules import Differentiable, Rule
from roundel.common.process_sets import ProcessSet, id_of
from roundel.tensorflow import bridge, packing, rank_ops
from roundel.tensorflow.tensors import Tensor, collectives, is_on_gpu


def with_open_rows(tensor: Tensor) -> Any:
    shape = [None, *tensor.shape[1:]] if tensor.shape.rank else None
    return tf.TensorSpec(shape, tensor.dtype)


def _by_device(start: Rule[Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    """A group has one device, and TensorFlow keeps some tensors on the host whatever it is told."""
    groups: dict[str, list[int]] = defaultdict(list)
    for index, tensor in enumerate(tensors):
        groups[tensor.backing_device if is_on_gpu(tensor) else ""].append(index)
    results: dict[int, Tensor] = {}
    for group in groups.values():
        results.update(zip(group, start([tensors[index] for index in group]), strict=True))
    return [results[index] for index in range(len(tensors))]


def _gradient_for(output: Tensor, gradient: Any) -> Tensor:
    """Dense, and of the output's type, which an eager tape does not ask of the program's own."""
    if gradient is None:
        return tf.zeros_like(output)
    return tf.cast(tf.convert_to_tensor(gradient), output.dtype)


class _CustomGradient(Differentiable[Tensor]):
    def _apply(
        self, forward: Rule[Tensor], backward: Rule[Tensor], tensors: Sequence[Tensor]
    ) -> list[Tensor]:
        def with_rule(*inputs: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
            def rule(*gradients: Tensor) -> list[Tensor]:
                return list(backward(list(map(_gradient_for, outputs, gradients))))

            outputs = list(forward(inputs))
            return outputs, rule

        if not any(tensor.dtype.is_floating or tensor.dtype.is_complex for tensor in tensors):
            return list(forward(tensors))
        return list(tf.custom_gradient(with_rule)(*tensors))

    def _gradient_name(self, name: str | None) -> str | None:
        return bridge.name_for(name and f"{name}_grad", "gradient")

    def _run(
        self, start: Rule[Tensor], inputs: Sequence[Tensor], open_rows: bool = False, by_device: bool = True
    ) -> list[Tensor]:
        outputs = list(map(with_open_rows, inputs)) if open_rows else inputs
        return bridge.collective(
            lambda *eager: _by_device(start, eager) if by_device else start(eager), inputs, outputs
        )

    def _allreduce(self, group: Sequence[Tensor], name: str | None, *terms: Any) -> list[Tensor]:
        packs = len(group) > 1 and is_on_gpu(group[0])
        return (
            packing.allreduce(list(group), name, *terms) if packs else super()._allreduce(group, name, *terms)
        )

    def _alltoall(
        self, tensor: Tensor, splits: Tensor | None, name: str | None, process_set: ProcessSet
    ) -> Any:
        """Splits are int64, both ways."""

        def exchange(data: Tensor, rows: Tensor | None = None) -> tuple[Tensor, list[int]]:
            if rows is not None and rows.shape.rank != 1:
                raise ValueError(f"splits must be one whole number for each rank, not of shape {rows.shape}")
            send = None if rows is None else rows.numpy().tolist()
            return collectives.alltoall(data, send, name, process_set, blocks=True).result()

        inputs = [tensor] if splits is None else [tensor, splits]
        return bridge.collective(exchange, inputs, [with_open_rows(tensor), tf.TensorSpec([None], tf.int64)])

    def _row_counter(self, tensor: Tensor) -> Callable[[], Tensor]:
        return lambda: tf.shape(tensor, tf.int64)[0]

    def _rows_of_lower_ranks(self, rows: list[Tensor], name: str | None, process_set: ProcessSet) -> Tensor:
        def count(own: Tensor) -> list[Tensor]:
            (all_rows,) = collectives.allgather([own[None]], name, process_set, blocks=True).result()
            return [tf.reduce_sum(all_rows[: process_set.rank()], 0)]

        stacked = [tf.stack(rows)]
        return bridge.collective(count, stacked, stacked)[0]

    def _zero_unless_rank(self, rank: int, tensors: list[Tensor]) -> list[Tensor]:
        is_root = tf.equal(rank_ops.rank_op(), rank)
        return [tf.where(is_root, tensor, tf.zeros_like(tensor)) for tensor in tensors]

    def _pad(self, tensor: Tensor, rows: Tensor) -> Tensor:
        shape = tf.shape(tensor, tf.int64)
        return tf.concat([tensor, tf.zeros(tf.concat([[rows - shape[0]], shape[1:]], 0), tensor.dtype)], 0)

    def _scale(self, tensors: Sequence[Tensor], factor: float, size_of: ProcessSet | None) -> list[Tensor]:
        size = 1 if size_of is None else rank_ops.size_op(id_of(size_of))
        return [tensor * tf.cast(size, tensor.dtype) * factor for tensor in tensors]


differentiable = _CustomGradient(collectives)
