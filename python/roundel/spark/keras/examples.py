"""Batches of columns as what Keras's fit() takes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from roundel.keras.versions import keras_in_use
from roundel.spark.common.plan import Run, in_shape
from roundel.spark.common.reader import Batch
from roundel.spark.keras import forward

_utilities: Any = keras_in_use().utils


@dataclass(frozen=True)
class Examples:
    values: Mapping[str, Any]
    output_shapes: Sequence[tuple[int, ...]]

    def of(self, batch: Batch) -> tuple[Any, ...]:
        """A label takes its output's shape, if it has that many numbers."""
        values, names = self.values, self.values["label_cols"]
        shapes = values["label_shapes"] or [
            (None, *shape) if batch[name][0].size == math.prod(shape) else None
            for name, shape in zip(names, self.output_shapes, strict=True)
        ]
        labels = [in_shape(name, batch[name], shape) for name, shape in zip(names, shapes, strict=True)]
        example = [
            forward.inputs_of(values["model"], batch, values["feature_cols"]),
            forward.one_or_all(labels),
        ]
        if values["sample_weight_col"] is not None:
            example.append(forward.one_or_all([batch[values["sample_weight_col"]]] * len(labels)))
        return tuple(example)


class Validation(_utilities.Sequence):
    """The same batches each time. Keras would go on in a generator from wherever it had read ahead to."""

    def __init__(self, run: Run, examples: Examples) -> None:
        super().__init__()
        self._run = run
        self._examples = examples
        self._batches: Iterator[Batch] = iter(())
        self._next = -1

    def __len__(self) -> int:
        return self._run.validation_steps

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if index != self._next:
            self._batches = self._run.validation_batches(index)
        self._next = index + 1
        return self._examples.of(next(self._batches))
