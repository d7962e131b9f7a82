"""Roundel's strategy for Lightning, under the name of the package that held Horovod's."""

from roundel.lightning import HorovodStrategy

__all__ = ["HorovodStrategy"]
