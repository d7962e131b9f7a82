"""The workers' side of training with Keras."""

import io
import os
import tempfile
from collections.abc import Mapping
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
from roundel.spark import gpus
from roundel.spark.common.plan import Plan, Run, TrainingResult
from roundel.spark.keras import forward, pickling
from roundel.spark.keras.averaging import AveragingCheck
from roundel.spark.keras.examples import Examples, Validation

_FIRST_RATE = "first learning rate"


def train(plan: Plan) -> TrainingResult | None:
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
    examples = Examples(values, [output.shape[1:] for output in outputs])
    optimizer = distribute(
        values["optimizer"], Terms(compression=_compression(values["gradient_compression"]))
    )
    model.compile(optimizer, values["loss"], loss_weights=values["loss_weights"], metrics=values["metrics"])
    checkpoints = _Checkpoints(run, model)
    with run.resuming():
        checkpoints.load(run.progress.state or broadcast_object(checkpoints.state() if is_first else None))

    callbacks = [AveragingCheck(model), MetricAverageCallback(), *(values["callbacks"] or ())]
    with tempfile.TemporaryDirectory() as folder:
        if is_first and (saver := values["checkpoint_callback"]) is not None:
            name = "best.weights.h5" if saver.save_weights_only else "best.keras"
            saver.filepath = saver.filepath or os.path.join(folder, name)
            callbacks += [saver, _KeepBest(saver)]
        model.fit(
            (examples.of(batch) for batch in run.training_batches()),
            initial_epoch=run.epochs.start,
            epochs=max(run.epochs.stop, run.epochs.start),
            steps_per_epoch=run.steps,
            validation_data=Validation(run, examples) if run.validation_steps else None,
            callbacks=[*callbacks, checkpoints] if is_first else callbacks,
            shuffle=False,
            verbose=2 if is_first and values["verbose"] else 0,
        )
    if not is_first:
        return None
    trained = pickling.dumps({"model": model, "custom_objects": values["custom_objects"]})
    return run.finish(trained, [output[0].size for output in outputs])


class _Checkpoints(Callback):
    """A state is NumPy's archive of model/0, model/1, and so on, and likewise for the other titles."""

    def __init__(self, run: Run, model: Any) -> None:
        super().__init__()
        self._run = run
        self._parts = {"model": model, "optimizer": model.optimizer}
        self._rates = [each for each in [model.optimizer.learning_rate] if hasattr(each, "assign")]
        self._first_rates = [each.copy() for each in versions.read(self._rates)]

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        record = {name: np.asarray(value).tolist() for name, value in (logs or {}).items()}
        self._run.end_epoch(record, self.state())

    def state(self) -> bytes:
        arrays: dict[str, Any] = {
            # The archive has no name for bfloat16.
            f"{title}/{index}": value.astype(np.float32) if value.dtype.name == "bfloat16" else value
            for title, values in (read_variables(self._parts) | {_FIRST_RATE: self._first_rates}).items()
            for index, value in enumerate(values)
        }
        data = io.BytesIO()
        np.savez(data, **arrays)
        return data.getvalue()

    def load(self, state: bytes) -> None:
        """A learning rate that callbacks have changed is kept, unless the estimator's has changed too."""
        by_title: dict[str, list[Array]] = {}
        with np.load(io.BytesIO(state)) as archive:
            for name in archive.files:
                by_title.setdefault(name.rpartition("/")[0], []).append(archive[name])
        load_variables(self._parts, by_title)
        if by_title.get(_FIRST_RATE, []) != self._first_rates:
            versions.write(self._rates, self._first_rates)


class _KeepBest(Callback):
    """Goes after a ModelCheckpoint. At the end the model has the weights of that one's best."""

    def __init__(self, saver: Any) -> None:
        super().__init__()
        self._saver = saver
        self._best = saver.best
        self._weights: list[Array] | None = None

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        # Until it has seen a value, `best` is None or infinite.
        best = self._saver.best
        if self._saver.save_best_only and best is not None and np.isfinite(best) and best != self._best:
            self._best, self._weights = best, [each.copy() for each in versions.read(self.model.weights)]

    on_epoch_end = on_batch_end

    def on_train_end(self, logs: Any = None) -> None:
        if self._weights is not None:
            versions.write(self.model.weights, self._weights)


def _compression(given: Any) -> Any:
    """One of Roundel's may be that of the other back end."""
    own = (getattr(versions.framework().Compression, name) for name in ("fp16", "bf16"))
    is_ours = isinstance(given, type) and given.__module__.startswith("roundel.")
    return next(
        (each for each in own if is_ours and each.__name__ == given.__name__), given or NoneCompressor
    )


def _use_own_gpu() -> None:
    if versions.framework().__name__ == "roundel.tensorflow":
        import tensorflow as tf

        if devices := tf.config.list_physical_devices("GPU"):
            tf.config.set_visible_devices(devices[gpus.own_device()], "GPU")
    else:
        import torch

        if torch.cuda.is_available():
            torch.cuda.set_device(gpus.own_device())
