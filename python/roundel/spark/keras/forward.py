"""From a batch of columns to a Keras model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from roundel.numpy import Array
from roundel.spark.common.plan import in_shape
from roundel.spark.common.reader import Batch
from roundel.spark.keras.pickling import keras_of


def one_or_all(arrays: Sequence[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def inputs_of(model: Any, batch: Batch, names: Sequence[str]) -> Any:
    """In the shapes that the model declares, if it does."""
    declared = getattr(model, "inputs", None)
    if not declared:
        return one_or_all([batch[name][:, None] if batch[name].ndim == 1 else batch[name] for name in names])
    if len(declared) != len(names):
        raise ValueError(f"the model has {len(declared)} inputs, and needs one for each of {list(names)}")
    shapes = [tuple(each.shape) for each in declared]
    arrays = [
        in_shape(name, batch[name], None if len(shape) == batch[name].ndim else (None, *shape[1:]))
        for name, shape in zip(names, shapes, strict=True)
    ]
    return dict(zip(sorted(model.input), arrays, strict=True)) if _takes_dict(model) else one_or_all(arrays)


def _takes_dict(model: Any) -> bool:
    return isinstance(getattr(model, "input", None), dict)


def outputs_of(model: Any, batch: Batch, names: Sequence[str], labels: Sequence[str]) -> list[Array]:
    result = model(inputs_of(model, batch, names), training=False)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    if isinstance(result, dict) or len(outputs) != len(labels):
        raise ValueError(f"the model must have a list of outputs, with one for each of {list(labels)}")
    keras = keras_of(model)
    return [
        keras.ops.convert_to_numpy(each) if hasattr(keras, "ops") else np.asarray(each) for each in outputs
    ]


def predict(values: Mapping[str, Any], batch: Batch) -> list[Array]:
    return outputs_of(values["model"], batch, values["feature_columns"], values["label_columns"])
