"""A gradient tape that gives the gradients of all ranks."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from roundel.common import arguments
from roundel.common.basics import Average
from roundel.common.gradient_lists import Terms
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.tensorflow.compression import Compression
from roundel.tensorflow.reducer import Reducer

__all__ = ["DistributedGradientTape", "PartialDistributedGradientTape"]

_Pairs = list[tuple[Any, Any]]


class _Distributed(tf.GradientTape):
    """Goes ahead of the wrapped tape's class. The two share their attributes, so either may record."""

    __slots__ = ("_reducer", "_wrapped")
    _wrapped: Any  # If it died, it would end the recording.
    _reducer: Reducer

    def register_local_source(self, source: Any) -> None:
        """Its gradient is not reduced."""
        self._reducer.register_local(source)

    @tf.autograph.experimental.do_not_convert
    def gradient(
        self,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        use_generic_names: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Names are always generic."""
        own = super().gradient(target, sources, output_gradients, **kwargs)
        reduced = self._reducer.reduce(tf.nest.flatten(own), tf.nest.flatten(sources))
        return tf.nest.pack_sequence_as(sources, reduced)

    @tf.autograph.experimental.do_not_convert
    def get_local_and_global_gradients(
        self,
        target: Any,
        sources: Sequence[Any],
        output_gradients: Any = None,
        use_generic_names: bool = False,
    ) -> tuple[_Pairs, _Pairs]:
        """Each as pairs of a variable and its gradient."""
        sources = list(sources)
        pairs = zip(sources, self.gradient(target, sources, output_gradients), strict=True)
        parts: tuple[_Pairs, _Pairs] = ([], [])
        for pair, is_local in zip(pairs, self._reducer.are_local(sources), strict=True):
            parts[not is_local].append(pair)
        return parts


@functools.cache
def _distributed_class(base: type) -> type[_Distributed]:
    return type(base.__name__, (_Distributed, base), {})


@tf.autograph.experimental.do_not_convert
def DistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    scale_local_gradients: bool = True,
) -> _Distributed:
    """`groups` has no effect, since all gradients travel as one group."""
    if not isinstance(gradtape, tf.GradientTape):
        raise TypeError(
            f"DistributedGradientTape got {arguments.describe(gradtape)}, and wants a tf.GradientTape, "
            "as in: with tf.GradientTape() as tape: ...; tape = DistributedGradientTape(tape)"
        )
    if isinstance(gradtape, _Distributed):
        raise ValueError("this tape is distributed already; wrap it once")
    arguments.read_groups(num_groups, groups)
    base: type = type(gradtape)
    tape = object.__new__(_distributed_class(base))
    object.__setattr__(tape, "__dict__", vars(gradtape))
    tape._wrapped = gradtape
    tape._reducer = Reducer(
        Terms(
            op=op,
            predivide=gradient_predivide_factor,
            compression=compression,
            process_set=process_set,
            sparse_as_dense=sparse_as_dense,
            scales_local=scale_local_gradients,
            device_dense=device_dense,
            device_sparse=device_sparse,
        )
    )
    gradtape._roundel_reducer = tape._reducer  # Its marks are held for as long as either tape is.
    return tape


@tf.autograph.experimental.do_not_convert
def PartialDistributedGradientTape(
    gradtape: Any,
    device_dense: str = "",
    device_sparse: str = "",
    compression: Any = Compression.none,
    sparse_as_dense: bool = False,
    op: int = Average,
    gradient_predivide_factor: float = 1.0,
    num_groups: int = 0,
    groups: Any = None,
    process_set: ProcessSet = global_process_set,
    local_layers: Any = None,
    scale_local_gradients: bool = True,
) -> _Distributed:
    """The gradients of `local_layers` are not reduced."""
    terms = (compression, sparse_as_dense, op, gradient_predivide_factor, num_groups, groups, process_set)
    tape: _Distributed = DistributedGradientTape(
        gradtape, device_dense, device_sparse, *terms, scale_local_gradients
    )
    tape._reducer.register_local_layers(local_layers)
    return tape
