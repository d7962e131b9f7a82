"""From a batch of columns to a model's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from roundel.numpy import Array
from roundel.spark.common.plan import in_shape
from roundel.spark.common.reader import Batch


def _inputs_of(
    model: torch.nn.Module, batch: Batch, names: Sequence[str], shapes: Sequence[Any] | None
) -> list[Tensor]:
    """On the model's device and of its type. Integers stay such if it has an embedding."""
    embeds = any(isinstance(each, torch.nn.Embedding | torch.nn.EmbeddingBag) for each in model.modules())
    like = next((each for each in model.parameters() if each.is_floating_point()), torch.empty(0))
    arrays = (
        in_shape(name, batch[name], shape)
        for name, shape in zip(names, shapes or [None] * len(names), strict=True)
    )
    return [
        torch.tensor(
            array,
            dtype=torch.int64 if embeds and array.dtype.kind in "iu" else like.dtype,
            device=like.device,
        )
        for array in arrays
    ]


def outputs_of(
    model: torch.nn.Module,
    batch: Batch,
    names: Sequence[str],
    shapes: Sequence[Any] | None,
    labels: Sequence[str],
) -> list[Tensor]:
    inputs = _inputs_of(model, batch, names, shapes)
    if shapes is None:
        inputs = [each[:, None] if each.dim() == 1 else each for each in inputs]
    result = model(*inputs)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    if len(outputs) != len(labels):
        raise ValueError(f"the model has {len(outputs)} outputs, and needs one for each of {list(labels)}")
    return outputs


def predict(values: Mapping[str, Any], batch: Batch) -> list[Array]:
    with torch.no_grad():
        terms = (values["feature_columns"], values["input_shapes"], values["label_columns"])
        return [
            torch.atleast_1d(each).double().cpu().numpy()
            for each in outputs_of(values["model"].eval(), batch, *terms)
        ]
