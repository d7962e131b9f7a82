"""A position in the data that means the same at any size of the job."""

import itertools
import operator
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sized
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, IterableDataset

from roundel import _native
from roundel.common import basics, session
from roundel.distributed.batch_seeds import BatchSeeds

T = TypeVar("T")


class Sampler:
    """Deals batches of `global_batch` samples among all ranks, with no padding. Keep it in the state.

    Iterate over `loader(dataset)` for batches, or over the sampler itself for lists of indices. Either goes
    on from the position to the end of the epoch, and then adds 1 to `epoch`. A batch counts as trained on
    once the loop has got it.
    """

    def __init__(self, data: Sized | int, global_batch: int, seed: int = 0, shuffle: bool = True) -> None:
        if isinstance(data, IterableDataset):
            raise TypeError("an IterableDataset has no indices to deal; use a dataset with __getitem__")
        self._samples = _checked("the number of samples", len(data) if isinstance(data, Sized) else data, 1)
        self._global_batch = _checked("global_batch", global_batch, 1)
        self._seed = _checked("seed", seed, 0)
        self._shuffles = bool(shuffle)
        self._epoch = 0
        # It stays at the number of samples until the loop ends, so that a recovery repeats what follows that.
        self._dealt = 0
        self._share: tuple[int, int] | None = None  # The samples of this rank and of all, in the last batch.
        self._iteration: object = None
        self._is_saved = False
        # Autograd's count of operations when each of the last two batches was handed over.
        self._operations: tuple[int, ...] = ()

    @property
    def epoch(self) -> int:
        return self._epoch

    @property
    def dealt(self) -> int:
        """The samples of this epoch that all ranks together have got."""
        return self._dealt

    @property
    def share(self) -> int:
        """This rank's samples in the last batch. With none, it has got a stand-in, whose weight is 0."""
        return self._last_share()[0]

    @property
    def weight(self) -> float:
        """The factor for this rank's mean loss, with which the mean over the ranks is that of the batch."""
        own, total = self._last_share()
        return own * basics.size() / total

    def __len__(self) -> int:
        """The batches of a whole epoch."""
        return -(-self._samples // self._global_batch)

    def __iter__(self) -> Iterator[list[int]]:
        if any(
            frame.f_globals["__name__"] == DataLoader.__module__ for frame, _ in traceback.walk_stack(None)
        ):
            raise TypeError(
                "a plain DataLoader fetches ahead and draws random numbers, so a recovery would skip batches "
                "and change the result; use sampler.loader(dataset, num_workers=...) in its place"
            )
        yield from self._hand_over(indices for _, indices in self._ahead())

    def loader(self, dataset: Any, **options: Any) -> "Loader":
        """Takes DataLoader's options, except those that say which samples make a batch."""
        if len(dataset) != self._samples:
            raise ValueError(f"the dataset has {len(dataset)} samples, but the sampler has {self._samples}")
        if taken := options.keys() & {"batch_size", "shuffle", "sampler", "batch_sampler", "drop_last"}:
            raise ValueError(f"the sampler makes the batches; leave out {', '.join(sorted(taken))}")
        return Loader(self, dataset, options)

    def on_commit(self) -> None:
        before, last = self._operations if len(self._operations) == 2 else (0, 0)
        if before < last == torch._C._autograd._get_sequence_nr():
            warnings.warn(
                "the state is committed between getting a batch and training on it, so a recovery would skip "
                "that batch; commit at the end of the loop's body",
                stacklevel=1,
            )

    def state_dict(self) -> dict[str, int]:
        self._is_saved = True
        return {**self._order(), "epoch": self._epoch, "dealt": self._dealt}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """The global batch may differ from the one with which it was saved."""
        for name, own in self._order().items():
            if state[name] != own:
                raise ValueError(
                    f"the saved position is for a sampler with {name}={state[name]}, but this one has {own}; "
                    "make it the same on every rank and in every run, or use another --checkpoint-dir"
                )
        self._epoch, self._dealt = state["epoch"], state["dealt"]
        self._share, self._iteration, self._operations = None, None, ()

    def _order(self) -> dict[str, int]:
        return {"samples": self._samples, "seed": self._seed, "shuffle": self._shuffles}

    def _last_share(self) -> tuple[int, int]:
        if self._share is None:
            raise RuntimeError("the sampler has not dealt a batch yet; ask inside the loop over its batches")
        return self._share

    def _deal(self, dealt: int) -> list[int]:
        order = self._samples, self._seed, self._epoch, dealt, self._shuffles
        return _native.deal(session.for_question(), *order, self._global_batch)

    def _ahead(self) -> Iterator[tuple[int, list[int]]]:
        """The rest of the epoch, with each batch's position. It does not move the sampler's."""
        for dealt in range(self._dealt, self._samples, self._global_batch):
            yield dealt, self._deal(dealt) or [dealt]

    def _hand_over(self, batches: Iterator[T]) -> Iterator[T]:
        _join()
        iteration = self._iteration = object()
        for batch in batches:
            total = min(self._global_batch, self._samples - self._dealt)
            self._share = len(self._deal(self._dealt)), total
            self._dealt += total
            self._operations = (*self._operations[-1:], torch._C._autograd._get_sequence_nr())
            commit, self._is_saved = _newest_commit(), False
            yield batch
            if self._iteration is not iteration:
                raise RuntimeError(
                    "the sampler's position has been loaded, or another loop has moved it, since this loop "
                    "began; begin the loop after rd.State(...), and give each loop a sampler of its own"
                )
            if _newest_commit() != commit and not self._is_saved:
                raise RuntimeError(
                    "the state was committed without this sampler, so a recovery would lose the position in "
                    "the data; add it, as in rd.State(sampler=sampler, ...)"
                )
        self._epoch, self._dealt, self._operations = self._epoch + 1, 0, ()


class Loader:
    """A DataLoader over a sampler's batches. What its workers have fetched ahead does not count."""

    def __init__(self, sampler: Sampler, dataset: Any, options: Mapping[str, Any]) -> None:
        self.sampler = sampler
        self.dataset = dataset
        self._indices = _Indices(sampler)
        # A resumed epoch has one more iterator. Each draws a seed, so the global generator must not give it.
        options = {"generator": torch.Generator(), **options}
        self._loader = DataLoader(dataset, batch_sampler=self._indices, **options)
        self._indices.seeds = BatchSeeds(self._loader)

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[Any]:
        return self.sampler._hand_over(itertools.chain.from_iterable([self._loader]))


class _Indices:
    seeds: BatchSeeds

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def __iter__(self) -> Iterator[list[int]]:
        sampler = self._sampler
        for dealt, indices in sampler._ahead():
            yield self.seeds.attach(indices, sampler._seed, sampler.epoch, dealt, basics.rank())


def _checked(name: str, value: Any, least: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) < 1 << 63:
        raise ValueError(f"{name} must be a whole number from {least} to 2**63 - 1, not {value!r}")
    return operator.index(value)


def _newest_commit() -> int | None:
    return None if session.state is None else session.state.sequence()


def _join() -> None:
    basics.init()
    if dist.is_initialized() and (dist.get_rank(), dist.get_world_size()) != (basics.rank(), basics.size()):
        raise RuntimeError(
            f"the sampler would deal to rank {basics.rank()} of {basics.size()}, but this is rank "
            f"{dist.get_rank()} of {dist.get_world_size()} in torch.distributed; start it with `roundel run`"
        )
