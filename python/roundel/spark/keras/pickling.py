"""Pickles a model as its .keras file, and Keras's other objects by their class and config.

Saved estimators name the functions of this module.

An optimizer's class is never looked up by its name, which a legacy one shares with its successor.
"""

import importlib
import io
import sys
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle


def keras_of(value: object) -> Any:
    """The package whose class it has or derives from, or None."""
    packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next((sys.modules[name] for name in ("tf_keras", "keras") if name in packages), None)


def variables_for(model: Any) -> dict[str, str]:
    """Those with which another process imports the same Keras."""
    keras = keras_of(model)
    is_legacy = keras.__name__ == "tf_keras"
    return {"TF_USE_LEGACY_KERAS": str(int(is_legacy))} | (
        {} if is_legacy else {"KERAS_BACKEND": keras.backend.backend()}
    )


def dumps(values: Mapping[str, Any]) -> bytes:
    stream = io.BytesIO()
    _Pickler(stream, values.get("custom_objects") or {}).dump(values)
    return stream.getvalue()


class _Pickler(cloudpickle.Pickler):
    def __init__(self, stream: io.BytesIO, custom_objects: Mapping[str, Any]) -> None:
        super().__init__(stream)
        self._custom_objects = dict(custom_objects)

    def reducer_override(self, obj: Any) -> Any:
        keras = keras_of(obj)
        if keras is None or not hasattr(obj, "get_config"):
            return super().reducer_override(obj)
        if isinstance(obj, keras.Model):
            layers = {type(each).__name__: type(each) for each in obj._flatten_layers() if _is_users(each)}
            return make_model, (keras.__name__, _file_of(obj), layers | self._custom_objects)
        return make_object, (keras.__name__, obj.__class__, obj.get_config(), self._custom_objects)


def _is_users(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in ("keras", "tf_keras")


def _file_of(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "You are saving a model that has not yet been built")
        model.save(f"{folder}/model.keras")
        return Path(folder, "model.keras").read_bytes()


def make_model(package: str, file: bytes, custom_objects: Mapping[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.keras").write_bytes(file)
        load = importlib.import_module(package).models.load_model
        return load(f"{folder}/model.keras", dict(custom_objects), compile=False, safe_mode=False)


def make_object(package: str, kind: Any, config: Any, custom_objects: Mapping[str, Any]) -> Any:
    with importlib.import_module(package).saving.custom_object_scope(dict(custom_objects)):
        return kind.from_config(config)
