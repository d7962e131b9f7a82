"""Roundel under Horovod's name: `horovod.X` is the very module `roundel.X`."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType

from roundel.runner import run

__all__ = ["__version__", "run"]
__version__ = "0.28.1"

_NOT_PROVIDED = {
    "ray": "start the job with horovodrun or horovod.run",
    "spark.lightning": "train with Lightning in a function that horovod.spark.run calls",
    "tensorflow.data": "use TensorFlow's own tf.data.experimental.service for a tf.data service",
    "runner.common.service": "use TensorFlow's own tf.data.experimental.service for a tf.data service",
}


def _real_name(alias: str) -> str:
    return "roundel" + alias.removeprefix(__name__)


def __getattr__(name: str) -> ModuleType:
    """For a submodule that has been imported under its real name alone."""
    if module := sys.modules.get(f"roundel.{name}"):
        return module
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _Alias(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        package, _, rest = fullname.partition(".")
        if package != __name__ or not rest:
            return None
        if rest in _NOT_PROVIDED:
            return importlib.machinery.ModuleSpec(fullname, _Missing())
        return importlib.util.find_spec(_real_name(fullname)) and importlib.machinery.ModuleSpec(
            fullname, self
        )

    def exec_module(self, module: ModuleType) -> None:
        # An import gives whatever has the name once this returns.
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))


class _Missing(importlib.abc.Loader):
    def exec_module(self, module: ModuleType) -> None:
        advice = _NOT_PROVIDED[module.__name__.partition(".")[2]]
        message = f"this `horovod` is Roundel's, which has no {module.__name__}; {advice}"
        raise ModuleNotFoundError(message, name=module.__name__)


sys.meta_path.insert(0, _Alias())
