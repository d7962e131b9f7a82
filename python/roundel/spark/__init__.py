"""Jobs in Spark's tasks. The estimators are in roundel.spark.keras and roundel.spark.torch."""

from typing import Any, NoReturn

from roundel.spark import versions  # noqa: F401  (First, for its errors.)
from roundel.spark.driver import run

__all__ = ["run", "run_elastic"]


def run_elastic(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedError("Roundel has no elastic jobs on Spark; use run(), and resume from a checkpoint")
