"""Arrow's columns as arrays."""

from typing import Any

import numpy as np
import pyarrow as pa

from roundel.numpy import Array

_DENSE = 1  # The `type` in Spark's struct for a vector.


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def as_array(name: str, column: Any) -> Array:
    """With a row for each row. A list or a vector adds an axis."""
    values = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if values.null_count:
        raise ValueError(f"column {name!r} has nulls; drop or fill them, as with df.dropna()")
    if pa.types.is_struct(values.type):
        return _from_vectors(name, values)
    if is_list(values.type):
        width = _width(name, values.value_lengths().to_numpy(zero_copy_only=False))
        inner = as_array(name, values.flatten())
        return inner.reshape(len(values), width, *inner.shape[1:])
    if pa.types.is_decimal(values.type):
        values = values.cast(pa.float64())
    array: Array = values.to_numpy(zero_copy_only=False)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"column {name!r} is of type {values.type}; use numbers, arrays of them or vectors")
    return array


def _width(name: str, lengths: Array) -> int:
    if len(lengths) and lengths.min() != lengths.max():
        raise ValueError(
            f"column {name!r} has rows of {lengths.min()} and of {lengths.max()} values; pad them"
        )
    return int(lengths[0]) if len(lengths) else 0


def _from_vectors(name: str, vectors: Any) -> Array:
    kinds, sizes, indices, values = map(vectors.field, ("type", "size", "indices", "values"))
    is_dense, counts = kinds.to_numpy() == _DENSE, values.value_lengths().to_numpy()
    array = np.zeros((len(vectors), _width(name, np.where(is_dense, counts, sizes.fill_null(0).to_numpy()))))
    numbers, is_of_dense = values.flatten().to_numpy(), np.repeat(is_dense, counts)
    array[is_dense] = numbers[is_of_dense].reshape(is_dense.sum(), array.shape[1])
    rows = np.repeat(np.flatnonzero(~is_dense), counts[~is_dense])
    array[rows, indices.filter(pa.array(~is_dense)).flatten().to_numpy()] = numbers[~is_of_dense]
    return array
