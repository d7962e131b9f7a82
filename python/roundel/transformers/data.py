"""The Trainer's batches, which Accelerate has divided among the ranks."""

from collections.abc import Callable
from typing import Any

from accelerate.data_loader import BatchSamplerShard, SeedableRandomSampler
from torch.utils.data import BatchSampler, SequentialSampler

from roundel.common import basics
from roundel.trainers.batches import Batches, GlobalBatches, check_loader, refuse_size


def plain_loader(loader: Any) -> Any:
    return getattr(loader, "base_dataloader", loader)


def track(loader: Any, epoch: Callable[[], int], first_size: int) -> Batches:
    check_loader(plain_loader(loader))
    if type(loader).__name__ == "DataLoaderDispatcher":
        raise ValueError("Elastic() needs each rank to load its own batches; leave out dispatch_batches")
    pooled = None if basics.size() == first_size else _pool(loader.batch_sampler, first_size)
    return Batches(plain_loader(loader), epoch, pooled)


def _pool(shard: Any, first_size: int) -> GlobalBatches:
    is_shard = isinstance(shard, BatchSamplerShard)
    if is_shard and (shard.split_batches or not shard.even_batches):
        raise refuse_size(first_size, "the accelerator_config sets split_batches or even_batches")
    whole = shard.batch_sampler if is_shard else shard
    if type(whole) is not BatchSampler or type(whole.sampler) not in (
        SeedableRandomSampler,
        SequentialSampler,
    ):
        raise refuse_size(first_size, "only the default and the sequential sampler can be divided anew")
    sampler: Any = whole.sampler
    samples, batch = len(sampler), whole.batch_size * first_size
    padding = -samples % batch if first_size > 1 and not whole.drop_last else 0
    return GlobalBatches(lambda: sampler, samples + padding, batch, whole.drop_last)
