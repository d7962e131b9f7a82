"""Shares out what is left of an epoch, however the job's size changes."""

import random
from collections.abc import Iterator, Mapping, Sized

from torch.utils.data import Sampler

from roundel.common import basics


class ElasticSampler(Sampler[int]):
    """Call record_batch() after each step and set_epoch() after each epoch, and keep it in the TorchState.

    What is left is padded from its own start to a multiple of the size, so up to size - 1 samples come twice.
    """

    def __init__(self, dataset: Sized, shuffle: bool = True, seed: int = 0) -> None:
        self.dataset = dataset
        self.shuffle = shuffle
        self.seed = seed
        self.epoch = 0
        self.processed_num = 0
        self.processed_indices: set[int] = set()  # Empty, as in Horovod 0.28.1.
        self._order: tuple[object, list[int]] = (None, [])
        self.reset()

    def set_epoch(self, epoch: int) -> None:
        self.load_state_dict({"epoch": epoch, "processed_num": 0})

    def record_batch(self, batch_idx: int, batch_size: int) -> None:
        self.processed_num += batch_size * self.num_replicas

    def state_dict(self) -> dict[str, int]:
        return {"epoch": self.epoch, "processed_num": self.processed_num}

    def load_state_dict(self, state_dict: Mapping[str, int]) -> None:
        self.epoch, self.processed_num = state_dict["epoch"], state_dict["processed_num"]
        self.reset()

    def reset(self) -> None:
        self.num_replicas, self.rank = basics.size(), basics.rank()
        # A recovery comes here several times, and a large shuffle takes seconds.
        if self._order[0] != (basis := (len(self.dataset), self.shuffle, self.seed + self.epoch)):
            order = list(range(len(self.dataset)))
            if self.shuffle:
                random.Random(self.seed + self.epoch).shuffle(order)
            self._order = (basis, order)
        self.remaining_indices = self._order[1][self.processed_num :]
        self.num_samples = -(-len(self.remaining_indices) // self.num_replicas)
        self.total_size = self.num_samples * self.num_replicas
        self.indices = self._share()

    def __iter__(self) -> Iterator[int]:
        self.indices = self._share()
        return iter(self.indices)

    def __len__(self) -> int:
        return self.num_samples

    def _share(self) -> list[int]:
        rest = self.remaining_indices
        return [rest[place % len(rest)] for place in range(self.rank, self.total_size, self.num_replicas)]
