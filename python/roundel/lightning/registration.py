"""Gives Lightning the name "horovod" when the program imports it. This module imports no framework."""

import functools
import importlib.abc
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

# The same code is published under two names, whose classes do not mix.
PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_HOMES_OF_REGISTRY = {f"{package}.strategies": package for package in PACKAGES}
# The package that HorovodStrategy was made for before the program had imported either.
guess: str | None = None


def package_in_use() -> str | None:
    """The first that the program has imported, as far as is known."""
    return next((package for package in PACKAGES if package in sys.modules and package != guess), None)


def choose_package() -> str:
    global guess
    if package := package_in_use():
        return package
    installed = (each for each in PACKAGES if find_spec(each.partition(".")[0]))
    guess = guess or next(installed, PACKAGES[0])
    return guess


def _create(package: str) -> object:
    from roundel.lightning.strategy import strategy_class

    global guess
    if package == guess:  # That package's Trainer asks, so the guess was right.
        guess = None
    return strategy_class(package)()


def _add_name(module: ModuleType) -> None:
    package, registry = _HOMES_OF_REGISTRY.get(module.__name__), getattr(module, "StrategyRegistry", None)
    # Lightning 1 has a strategy of its own under that name.
    if package is not None and registry is not None and "horovod" not in registry:
        registry.register("horovod", functools.partial(_create, package), "Roundel's collectives")


class _ImportHook(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _HOMES_OF_REGISTRY:
            return None
        finders = [
            each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec")
        ]
        spec = next(filter(None, (each.find_spec(fullname, path, target) for each in finders)), None)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                _add_name(module)

            loader.exec_module = exec_module
        return spec


def register() -> None:
    sys.meta_path.insert(0, _ImportHook())
    for name in _HOMES_OF_REGISTRY.keys() & sys.modules.keys():
        _add_name(sys.modules[name])
