"""Base classes for data loaders, as in `horovod.data`."""

from roundel.data.data_loader_base import AsyncDataLoaderMixin, BaseDataLoader

__all__ = ["AsyncDataLoaderMixin", "BaseDataLoader"]
