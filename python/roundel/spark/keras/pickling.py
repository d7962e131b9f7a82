"""Pickles Keras's objects by their class and config. Saved estimators name the functions of this module.

An optimizer's class is never looked up by its name, which a legacy one shares with its successor.
"""

import importlib
import io
import sys
from collections.abc import Mapping
from typing import Any

import cloudpickle

from roundel.numpy import Array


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
            config = keras.saving.serialize_keras_object(obj)
            config.pop("compile_config", None)
            layers = {type(each).__name__: type(each) for each in obj._flatten_layers() if _is_users(each)}
            weights = obj.get_weights() if obj.built else []
            return make_model, (keras.__name__, config, layers | self._custom_objects, weights)
        return make_object, (keras.__name__, obj.__class__, obj.get_config(), self._custom_objects)


def _is_users(value: object) -> bool:
    return type(value).__module__.partition(".")[0] not in ("keras", "tf_keras")


def make_model(package: str, config: Any, custom_objects: Mapping[str, Any], weights: list[Array]) -> Any:
    keras = importlib.import_module(package)
    model = keras.saving.deserialize_keras_object(config, dict(custom_objects), safe_mode=False)
    if weights:
        model.set_weights(weights)
    return model


def make_object(package: str, kind: Any, config: Any, custom_objects: Mapping[str, Any]) -> Any:
    with importlib.import_module(package).saving.custom_object_scope(dict(custom_objects)):
        return kind.from_config(config)
