"""The batches of a DataLoader to which Lightning has given a DistributedSampler."""

import copy
from typing import Any

from torch.utils.data import BatchSampler, DataLoader, DistributedSampler

from roundel.common import basics
from roundel.trainers.batches import Batches, GlobalBatches, check_loader, refuse_size, seed_workers_apart

Places = set[tuple[int, int]]  # Each rank and size that this worker has had, or was planned to have.


def for_training(
    given: Any, trainer: Any, first_size: int, places: Places
) -> tuple[DataLoader[Any], Batches]:
    check_loader(given)
    loader = _unstarted_copy(given, places)
    pooled = None if basics.size() == first_size else _pool(loader.batch_sampler, first_size)
    return loader, Batches(loader, lambda: trainer.current_epoch, pooled)


def for_validation(given: Any, places: Places) -> Any:
    if not isinstance(given, DataLoader):
        return given
    loader = _unstarted_copy(given, places)
    seed_workers_apart(loader)
    return loader


def _unstarted_copy(given: DataLoader[Any], places: Places) -> DataLoader[Any]:
    loader = copy.copy(given)
    loader._iterator = None
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, DistributedSampler) and (sampler.rank, sampler.num_replicas) in places:
        _follow_rank(sampler)
    return loader


def _follow_rank(sampler: DistributedSampler[Any]) -> None:
    """One that the program has made before fit() has the rank and size that were planned then."""
    if (sampler.rank, sampler.num_replicas) == (basics.rank(), basics.size()):
        return
    if type(sampler) is not DistributedSampler:
        raise RuntimeError(
            f"the {type(sampler).__name__} is for rank {sampler.rank} of {sampler.num_replicas}, but this is "
            f"rank {basics.rank()} of {basics.size()}; make it in train_dataloader() or val_dataloader()"
        )
    vars(sampler).update(vars(_for_rank(sampler, basics.rank(), basics.size())))


def _for_rank(sampler: DistributedSampler[Any], rank: int, size: int) -> DistributedSampler[Any]:
    made = DistributedSampler[Any](
        sampler.dataset, size, rank, sampler.shuffle, sampler.seed, sampler.drop_last
    )
    made.set_epoch(sampler.epoch)
    return made


def _pool(batches: Any, first_size: int) -> GlobalBatches:
    is_plain = (type(batches), type(getattr(batches, "sampler", None))) == (BatchSampler, DistributedSampler)
    if not is_plain or batches.sampler.num_replicas != basics.size():
        raise refuse_size(first_size, "only the order of a plain DistributedSampler can be divided anew")
    sampler = batches.sampler
    samples = _for_rank(sampler, 0, first_size).total_size
    batch = batches.batch_size * first_size
    return GlobalBatches(lambda: _for_rank(sampler, 0, 1), samples, batch, batches.drop_last)
