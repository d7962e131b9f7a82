"""Seeds a DataLoader's random augmentation by the batch, so that it repeats whichever process loads it."""

import hashlib
import random
import sys
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader

from roundel.distributed import generators


def _seed(seed: int, indices: list[Any]) -> list[Any]:
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        # With one word, it would give the numbers that Python's generator gives.
        numpy.random.seed([seed >> 32, seed & 0xFFFFFFFF, 1])
    torch.default_generator.manual_seed(seed)
    return indices


class _ForWorker(list[Any]):
    """A loader's worker unpickles a batch's indices just before it fetches them, and that seeds it."""

    seed: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed, (self.seed, list(self))


class BatchSeeds:
    """Changes a loader so that fetching a batch leaves this process's generators as they were."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        if not getattr(loader, "in_order", True):
            raise ValueError(
                "with in_order=False no position says which batches have been trained on; leave it out"
            )
        self._has_workers = loader.num_workers > 0
        self._collate = loader.collate_fn
        self._interrupted: dict[str, bytes] = {}
        if not self._has_workers:
            loader.collate_fn = self._finish

    def attach(self, indices: Iterable[Any], *key: int) -> list[Any]:
        """The loader's batch sampler yields the result at once."""
        seed = int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest(), "little")
        if self._has_workers:
            batch = _ForWorker(indices)
            batch.seed = seed
            return batch
        self._interrupted = generators.save()
        return _seed(seed, list(indices))

    def _finish(self, samples: Any) -> Any:
        try:
            return self._collate(samples)
        finally:
            generators.restore(self._interrupted)
