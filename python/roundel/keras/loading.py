"""Loads a model with its optimizer distributed."""

import importlib
import json
import os
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import h5py

from roundel.common.compression import NoneCompressor
from roundel.common.gradient_lists import Terms
from roundel.keras.optimizer import distribute
from roundel.keras.versions import build_optimizer, inner_of, is_keras_2, keras_in_use

__all__ = ["load_model"]


def _is_hdf5(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and bool(h5py.is_hdf5(path))


def _is_from_keras_3(path: Any) -> bool:
    about: dict[str, Any] = {}
    if isinstance(path, str | os.PathLike) and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            about = json.loads(archive.read("metadata.json")) if "metadata.json" in archive.namelist() else {}
    elif _is_hdf5(path):
        with h5py.File(path, "r") as file:
            about = dict(file.attrs)
    return str(about.get("keras_version")).startswith("3.")


def _renew_optimizer(model: Any, path: Any) -> None:
    """From an .h5 file, Keras 3 gives an optimizer that is built for no variables, and cannot step."""
    model.optimizer = optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
    optimizer.build(model.trainable_variables)
    with h5py.File(path, "r") as file:
        group = file.get("optimizer_weights")
        values = [] if group is None else [group[name][()] for name in group.attrs["weight_names"]]
    if [each.shape for each in values] == [tuple(each.shape) for each in optimizer.variables]:
        optimizer.set_weights(values)
    else:
        warnings.warn(f"the optimizer starts afresh, since {path} has no state that fits it", stacklevel=3)


def _complete_optimizer(model: Any, path: Any) -> None:
    """For the files of which Keras 2 gives a fresh optimizer."""
    if not isinstance(path, str | os.PathLike):
        return
    if os.path.isdir(path):
        build_optimizer(model.optimizer, model.trainable_variables)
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
    if not is_keras_2(keras) and getattr(model, "optimizer", None) and _is_hdf5(filepath):
        _renew_optimizer(model, filepath)
    optimizers = getattr(model, "optimizer", None) or []
    for optimizer in optimizers if isinstance(optimizers, list | tuple) else [optimizers]:
        distribute(optimizer, Terms(compression=compression))
    if is_keras_2(keras) and optimizers and not isinstance(optimizers, list | tuple):
        _complete_optimizer(model, filepath)
    # One process on a GPU has saved "auto" as True.
    if not is_keras_2(keras) and keras.backend.backend() == "tensorflow":
        model.jit_compile = False
    return model
