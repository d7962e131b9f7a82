"""The workers' side of training with Keras."""

import io
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from roundel.common import basics
from roundel.common.compression import NoneCompressor
from roundel.common.gradient_lists import Terms
from roundel.common.objects import broadcast_object
from roundel.keras import versions
from roundel.keras.base_callback import Callback
from roundel.keras.callbacks import MetricAverageCallback
from roundel.keras.optimizer import distribute
from roundel.keras.state import load_variables, read_variables
from roundel.numpy import Array
from roundel.spark.common.plan import Outcome, Plan, Run, in_shape
from roundel.spark.common.reader import Batch
from roundel.spark.keras import forward, pickling


def train(plan: Plan) -> Outcome | None:
    _use_own_gpu()
    run = Run(plan)
    values, is_first = run.values, basics.rank() == 0
    model = values["model"]
    versions.keras_in_use().utils.set_random_seed(
        hash((run.progress.seed, run.epochs.start, basics.rank())) % 2**31
    )
    # This also builds a model that has no weights yet.
    outputs = forward.outputs_of(
        model, next(run.training_batches()), values["feature_cols"], values["label_cols"]
    )
    shapes = [output.shape[1:] for output in outputs]
    optimizer = distribute(
        values["optimizer"], Terms(compression=values["gradient_compression"] or NoneCompressor)
    )
    model.compile(optimizer, values["loss"], loss_weights=values["loss_weights"], metrics=values["metrics"])
    _load(model, run.progress.state or broadcast_object(_state_of(model) if is_first else None))

    callbacks = [MetricAverageCallback(), *(values["callbacks"] or ())]
    best = values["checkpoint_callback"] if is_first else None
    with tempfile.TemporaryDirectory() as folder:
        if best is not None:
            name = "best.weights.h5" if best.save_weights_only else "best.keras"
            best.filepath = best.filepath or os.path.join(folder, name)
            callbacks.append(best)
        if run.epochs:
            model.fit(
                _examples(run.training_batches(), values, shapes),
                initial_epoch=run.epochs.start,
                epochs=run.epochs.stop,
                steps_per_epoch=run.steps,
                validation_data=_examples(run.validation_batches(), values, shapes)
                if run.validation_steps
                else None,
                validation_steps=run.validation_steps or None,
                callbacks=[*callbacks, _Checkpoints(run)] if is_first else callbacks,
                shuffle=False,
                verbose=2 if is_first and values["verbose"] else 0,
            )
        if best is not None and os.path.exists(best.filepath):
            model.load_weights(best.filepath)
    if not is_first:
        return None
    trained = pickling.dumps({"model": model, "custom_objects": values["custom_objects"]})
    return run.finish(trained, [int(np.prod(shape)) for shape in shapes])


class _Checkpoints(Callback):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self._run = run

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        record = {name: np.asarray(value).tolist() for name, value in (logs or {}).items()}
        self._run.end_epoch(record, _state_of(self.model))


def _use_own_gpu() -> None:
    framework = versions.framework().__name__
    if framework == "roundel.tensorflow":
        import tensorflow as tf

        if gpus := tf.config.list_physical_devices("GPU"):
            tf.config.set_visible_devices(gpus[basics.local_rank()], "GPU")
    else:
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_device(basics.local_rank())


def _examples(
    batches: Iterator[Batch], values: Mapping[str, Any], shapes: Sequence[tuple[int, ...]]
) -> Iterator[Any]:
    """A label takes its output's shape, if it has that many numbers."""
    for batch in batches:
        given = values["label_shapes"] or [
            (None, *shape) if batch[name][0].size == np.prod(shape) else None
            for name, shape in zip(values["label_cols"], shapes, strict=True)
        ]
        labels = [
            in_shape(name, batch[name], shape)
            for name, shape in zip(values["label_cols"], given, strict=True)
        ]
        example = [
            forward.inputs_of(values["model"], batch, values["feature_cols"]),
            forward.one_or_all(labels),
        ]
        if values["sample_weight_col"] is not None:
            example.append(forward.one_or_all([batch[values["sample_weight_col"]]] * len(labels)))
        yield tuple(example)


def _state_of(model: Any) -> bytes:
    """NumPy's archive of model/0, model/1, and so on, and likewise of the optimizer."""
    arrays: dict[str, Any] = {
        # The archive has no name for bfloat16.
        f"{title}/{index}": value.astype(np.float32) if value.dtype.name == "bfloat16" else value
        for title, values in read_variables(model, model.optimizer).items()
        for index, value in enumerate(values)
    }
    data = io.BytesIO()
    np.savez(data, **arrays)
    return data.getvalue()


def _load(model: Any, state: bytes) -> None:
    with np.load(io.BytesIO(state)) as archive:
        for title in ("model", "optimizer"):
            values: list[Array] = [archive[name] for name in archive.files if name.startswith(f"{title}/")]
            load_variables(model, model.optimizer, title, values)
