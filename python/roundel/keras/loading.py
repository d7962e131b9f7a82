"""Loads a model with its optimizer distributed."""

import importlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

from roundel.common.compression import NoneCompressor
from roundel.common.gradient_lists import Terms
from roundel.keras.optimizer import distribute
from roundel.keras.versions import build_optimizer, inner_of, is_keras_2, keras_in_use

__all__ = ["load_model"]


def _is_from_keras_3(path: Any) -> bool:
    if not isinstance(path, str | os.PathLike) or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "metadata.json" in archive.namelist() and not str(
            json.loads(archive.read("metadata.json")).get("keras_version")
        ).startswith("2.")


def _complete_optimizer(model: Any, path: Any) -> None:
    """For the files of which Keras 2 gives a fresh optimizer."""
    if not isinstance(path, str | os.PathLike):
        return
    if os.path.isdir(path):
        build_optimizer(model, model.optimizer)
        model.load_weights(os.path.join(path, "variables", "variables")).expect_partial()
    elif zipfile.is_zipfile(path) and hasattr(inner_of(model.optimizer), "_create_all_weights"):
        warnings.warn(
            f"the optimizer starts afresh: Keras has left a legacy optimizer's state out of {path}, as it "
            "does with every .keras file. Save as .h5 or as a SavedModel",
            stacklevel=3,
        )


def load_model(
    filepath: Any,
    custom_optimizers: Iterable[type] | None = None,
    custom_objects: Mapping[str, Any] | None = None,
    compression: Any = NoneCompressor,
    legacy_opts: bool = False,
) -> Any:
    """The optimizer is of the class that was saved, whatever `legacy_opts` says, and has its state."""
    keras = importlib.import_module("keras") if _is_from_keras_3(filepath) else keras_in_use()
    if keras.backend.backend() == "tensorflow":
        importlib.import_module("roundel.tensorflow.sync_batch_norm")  # It registers the layer.
    known = {each.__name__: each for each in custom_optimizers or ()} | dict(custom_objects or {})
    model = keras.models.load_model(filepath, custom_objects=known)
    optimizers = getattr(model, "optimizer", None) or []
    for optimizer in optimizers if isinstance(optimizers, list | tuple) else [optimizers]:
        distribute(optimizer, Terms(compression=compression))
    if is_keras_2(keras) and optimizers and not isinstance(optimizers, list | tuple):
        _complete_optimizer(model, filepath)
    # One process on a GPU has saved "auto" as True.
    if not is_keras_2(keras) and keras.backend.backend() == "tensorflow":
        model.jit_compile = False
    return model
