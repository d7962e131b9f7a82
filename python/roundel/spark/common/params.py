"""Spark ML's parameters, made from a table, and their saving."""

import base64
import difflib
import pickle
from collections.abc import Callable
from typing import Any, ClassVar

import cloudpickle
from pyspark.ml.param import Param, Params
from pyspark.ml.util import (
    DefaultParamsReader,
    DefaultParamsWriter,
    MLReadable,
    MLReader,
    MLWritable,
    MLWriter,
)

from roundel.spark.versions import PYSPARK

_FORMAT = 1


class Parameters(Params, MLReadable, MLWritable):
    """For each entry `batch_size: (default, meaning)` of TABLE: a Param, getBatchSize and setBatchSize."""

    TABLE: ClassVar[dict[str, tuple[Any, str]]] = {}
    # Horovod's that are refused unless they have this value.
    UNSUPPORTED: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        refused = {name: (value, "not supported") for name, value in cls.UNSUPPORTED.items()}
        cls.TABLE = cls.TABLE | refused
        for name, (_, meaning) in cls.TABLE.items():
            title = name.title().replace("_", "")
            setattr(cls, name, Param(Params._dummy(), name, meaning))
            setattr(cls, f"get{title}", _getter(name))
            setattr(cls, f"set{title}", _setter(name))

    def __init__(self, **values: Any) -> None:
        super().__init__()
        self._setDefault(**{name: default for name, (default, _) in self.TABLE.items()})
        self.setParams(**values)

    def setParams(self, **values: Any) -> Any:
        for name, value in values.items():
            self._check(name, value)
        return self._set(**{name: self.TABLE[name][0] if v is None else v for name, v in values.items()})

    def write(self) -> Any:
        return _Writer(self)

    @classmethod
    def read(cls) -> Any:
        return _Reader(cls)

    @staticmethod
    def _dumps(values: Any) -> bytes:
        return bytes(cloudpickle.dumps(values))

    def _values(self) -> dict[str, Any]:
        values = {name: self.getOrDefault(name) for name in self.TABLE}
        for name, value in values.items():
            self._check(name, value)  # A grid of parameters passes the setters by.
        return values

    def _check(self, name: str, value: Any) -> None:
        kind = type(self).__name__
        if name not in self.TABLE:
            hints = "".join(
                f"; did you mean `{each}`?" for each in difflib.get_close_matches(name, self.TABLE, 1)
            )
            raise TypeError(f"{kind} has no parameter `{name}`{hints}")
        if name in self.UNSUPPORTED and value and value != self.UNSUPPORTED[name]:
            raise NotImplementedError(f"Roundel's {kind} does not support `{name}`; leave it out")


def one_frame(df: Any, dataset: Any) -> Any:
    """Horovod calls the argument `df`, and Spark ML `dataset`."""
    if (df is None) == (dataset is None):
        raise TypeError("give one DataFrame: as the first argument, as `df` or as `dataset`")
    return dataset if df is None else df


def _spark_of(user: MLReader | MLWriter) -> Any:
    """Spark 3 reads and writes metadata through the context, and Spark 4 through the session."""
    return user.sc if PYSPARK < (4, 0) else user.sparkSession


def _getter(name: str) -> Callable[[Parameters], Any]:
    return lambda self: self.getOrDefault(name)


def _setter(name: str) -> Callable[[Parameters, Any], Any]:
    return lambda self, value: self.setParams(**{name: value})


class _Writer(MLWriter):
    """One pickle has all values, so that an optimizer's parameters stay those of its model."""

    def __init__(self, instance: Parameters) -> None:
        super().__init__()
        self._instance = instance

    def saveImpl(self, path: str) -> None:
        values = {param.name: value for param, value in self._instance._paramMap.items()}
        extra = {"format": _FORMAT, "values": base64.b64encode(self._instance._dumps(values)).decode()}
        DefaultParamsWriter.saveMetadata(self._instance, path, _spark_of(self), {"roundel": extra}, {})


class _Reader(MLReader):
    def __init__(self, kind: type[Parameters]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Parameters:
        metadata = DefaultParamsReader.loadMetadata(path, _spark_of(self))
        if metadata.get("roundel", {}).get("format") != _FORMAT:
            raise ValueError(
                f"{path} was saved by Horovod, by another class or by a later release of Roundel"
            )
        instance = self._kind(**pickle.loads(base64.b64decode(metadata["roundel"]["values"])))
        instance._resetUid(metadata["uid"])
        return instance
