"""A trainer's position in its own order of the data. A resumed epoch skips indices, and loads no sample."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset

from roundel.common import basics
from roundel.distributed import generators
from roundel.distributed.batch_seeds import BatchSeeds
from roundel.trainers.patches import attributes, set_attributes


def check_loader(loader: Any) -> None:
    if not isinstance(loader, DataLoader) or hasattr(type(loader), "load_state_dict"):
        problem = f"a {type(loader).__name__}"
    elif isinstance(loader.dataset, IterableDataset):
        problem = "an IterableDataset"
    elif loader.batch_sampler is None:
        problem = "a DataLoader with batch_size=None"
    else:
        return
    raise ValueError(
        f"an elastic trainer cannot go back to a position in {problem}; use a dataset with __len__ and "
        "__getitem__, in a plain DataLoader with a batch size"
    )


def refuse_size(first_size: int, cause: str) -> RuntimeError:
    return RuntimeError(
        f"training began with {first_size} workers and cannot go on with {basics.size()}, because {cause}; "
        f"run it with -np {first_size} --min-np {first_size} --max-np {first_size}"
    )


def seed_workers_apart(loader: DataLoader[Any]) -> None:
    """Persistent workers draw a seed at their start, which a recovery repeats in the middle of training."""
    if loader.persistent_workers:
        loader.generator = torch.Generator().manual_seed(torch.initial_seed())


@dataclass
class GlobalBatches:
    """The samples that the first workers would have had together in each step."""

    order: Callable[[], Iterable[int]]
    samples: int  # With the trainer's padding, which repeats the start of the order.
    batch: int
    drop_last: bool

    def __len__(self) -> int:
        return self.samples // self.batch if self.drop_last else -(-self.samples // self.batch)

    def __iter__(self) -> Iterator[list[int]]:
        padded = itertools.islice(itertools.cycle(self.order()), self.samples)
        return iter(BatchSampler(padded, self.batch, self.drop_last))


class Batches:
    """Takes the place of a loader's batch sampler. At another size than the first, it deals `pooled`."""

    _saved: dict[str, Any] | None  # From load_state_dict() until the next draw.

    def __init__(
        self, loader: DataLoader[Any], epoch: Callable[[], int], pooled: GlobalBatches | None
    ) -> None:
        self._plain: Any = loader.batch_sampler
        self._pooled = pooled
        self._epoch = epoch
        self._seed = torch.initial_seed()
        self._seeds = BatchSeeds(loader)
        seed_workers_apart(loader)
        vars(loader)["batch_sampler"] = self
        self.begin_epoch()

    def __getattr__(self, name: str) -> Any:
        """The trainers look for the samplers inside, to tell them the epoch."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._plain, name)

    def __len__(self) -> int:
        return len(self._plain if self._pooled is None else self._pooled)

    def __iter__(self) -> Iterator[list[int]]:
        place, epoch, skipped = (basics.rank(), basics.size()), self._epoch(), self.taken
        saved, self._saved = self._saved, None
        expected = saved["drawn"] if saved and saved["place"] == place else (0, 0)
        checksum = 0
        for number, indices in enumerate(self._start(saved)):
            checksum = zlib.crc32(repr(indices).encode(), checksum)
            self._drawn = number + 1, checksum
            if number + 1 == expected[0] and checksum != expected[1]:
                raise RuntimeError(
                    "the sampler has not repeated this epoch's order, so training cannot go on where it was; "
                    "let the order depend only on set_epoch(), or on a torch.Generator at the epoch's start"
                )
            if number >= skipped:
                yield self._seeds.attach(self._share(number, indices), self._seed, epoch, number, place[0])

    def begin_epoch(self, taken: int = 0) -> None:
        self.taken = taken  # By the trainer. The loader may have drawn more.
        self._drawn = 0, 0  # How many, and the checksum of their indices.
        self._origin: dict[str, Any] | None = None  # What the order came from, once it has been drawn.
        self._saved = None
        self._weights: dict[int, float] = {}

    def weight(self) -> float:
        """The factor for the mean loss of the batch that is taken next."""
        return self._weights.get(self.taken, 1.0)

    def take(self) -> None:
        self._weights.pop(self.taken, None)
        self.taken += 1

    def state_dict(self) -> dict[str, Any]:
        return self._saved or {
            "taken": self.taken,
            "drawn": self._drawn,
            "place": (basics.rank(), basics.size()),
            "origin": self._origin or {"own": self._own_generators()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.begin_epoch(state["taken"])
        self._saved = state

    def _start(self, saved: dict[str, Any] | None) -> Iterator[list[int]]:
        """Samplers draw their order with the first batch."""
        origin = saved["origin"] if saved else {}
        for generator, state in zip(self._generators(), origin.get("own", ()), strict=False):
            generator.set_state(torch.frombuffer(bytearray(state), dtype=torch.uint8))
        for sampler, epoch in zip(self._samplers(), origin.get("epochs", ()), strict=False):
            set_attributes(sampler, epoch)
        present = generators.save()
        self._origin = {
            "own": self._own_generators(),
            "epochs": [attributes(sampler, "epoch") for sampler in self._samplers()],
            "global": origin.get("global", present),
        }
        generators.restore(self._origin["global"])
        batches = iter(self._plain if self._pooled is None else self._pooled)
        first = list(itertools.islice(batches, 1))
        if "global" in origin:
            generators.restore(present)
        return itertools.chain(first, batches)

    def _share(self, number: int, indices: list[int]) -> list[int]:
        if self._pooled is None:
            return indices
        share = indices[basics.rank() :: basics.size()]
        self._weights[number] = len(share) * basics.size() / len(indices)
        return share or indices[:1]

    def _samplers(self) -> list[Any]:
        found = [self._plain]
        for each in found:
            found.extend(attributes(each, "batch_sampler", "sampler").values())
        return found

    def _generators(self) -> list[torch.Generator]:
        # One that has an initial_seed seeds its generator anew for each epoch.
        kept = (each for each in self._samplers() if not hasattr(each, "initial_seed"))
        return [each.generator for each in kept if isinstance(getattr(each, "generator", 0), torch.Generator)]

    def _own_generators(self) -> list[bytes]:
        return [generator.get_state().numpy().tobytes() for generator in self._generators()]
