"""A data loader, and a mixin that makes one prefetch."""

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any

__all__ = ["AsyncDataLoaderMixin", "BaseDataLoader"]


class BaseDataLoader:
    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__()")

    def _iterate(self) -> Iterable[Any]:
        raise NotImplementedError(f"{type(self).__name__} must define _iterate()")

    def _process_batch(self, batch: Any) -> Any:
        return batch

    def __iter__(self) -> Iterator[Any]:
        return map(self._process_batch, self._iterate())


class AsyncDataLoaderMixin:
    """Put it ahead of a BaseDataLoader among the bases, and a thread runs `_iterate` ahead of each epoch's
    loop.
    """

    def __init__(
        self, async_loader_queue_size: int = 64, debug_data_loader: bool = False, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.async_loader_queue_size = async_loader_queue_size
        self.debug_data_loader = debug_data_loader
        self._prefetcher: _Prefetcher | None = None

    def __iter__(self: Any) -> Iterator[Any]:
        self.close_async_loader()
        if self.async_loader_queue_size <= 0:
            return map(self._process_batch, self._iterate())
        self._prefetcher = _Prefetcher(self._iterate(), self.async_loader_queue_size)
        return map(self._process_batch, self._prefetcher)

    def close_async_loader(self) -> None:
        if self._prefetcher is not None:
            self._prefetcher.close()


class _Prefetcher:
    def __init__(self, batches: Iterable[Any], size: int) -> None:
        # Each item is a batch, or else what the iteration has ended with.
        self._queue: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(size)
        self._is_closed = False
        self._thread = threading.Thread(target=self._fetch, args=(batches,), daemon=True)
        self._thread.start()

    def __iter__(self) -> "_Prefetcher":
        return self

    def __next__(self) -> Any:
        batch, ending = (None, StopIteration()) if self._is_closed else self._queue.get()
        if ending is None:
            return batch
        self._is_closed = True
        raise ending

    def close(self) -> None:
        self._is_closed = True
        while self._thread.is_alive():
            with contextlib.suppress(queue.Empty):
                self._queue.get(timeout=0.01)

    def _fetch(self, batches: Iterable[Any]) -> None:
        try:
            for batch in batches:
                if self._is_closed:
                    return
                self._queue.put((batch, None))
            self._queue.put((None, StopIteration()))
        except BaseException as error:
            self._queue.put((None, error))
