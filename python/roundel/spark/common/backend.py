"""Where an estimator trains."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from roundel.spark import driver

T = TypeVar("T")


class Backend:
    def run(
        self,
        fn: Callable[..., T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[T]:
        """Calls `fn` in each worker of a job, and gives the results in the order of the ranks."""
        raise NotImplementedError(f"{type(self).__name__} must define run()")

    def num_processes(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define num_processes()")


class SparkBackend(Backend):
    """The further keywords are those of roundel.spark.run."""

    def __init__(
        self, num_proc: int | None = None, env: Mapping[str, str] | None = None, **kwargs: Any
    ) -> None:
        inspect.signature(driver.run).bind(None, **kwargs)
        self._num_proc = num_proc
        self._env = dict(env or {})
        self._options = kwargs

    def run(
        self,
        fn: Callable[..., T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> list[T]:
        return driver.run(
            fn, args, kwargs, self.num_processes(), env=self._env | dict(env or {}), **self._options
        )

    def num_processes(self) -> int:
        return driver.active_spark().defaultParallelism if self._num_proc is None else self._num_proc

    def __getstate__(self) -> dict[str, Any]:
        """A saved estimator cannot hold open streams."""
        options = {name: value for name, value in self._options.items() if name not in ("stdout", "stderr")}
        return vars(self) | {"_options": options}
