"""A default group of torch.distributed for a program that has joined the job through Horovod's API."""

import functools
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import HashStore

from roundel.common import basics, session
from roundel.distributed import registration

# Horovod's API waits for as long as it takes, and the launcher reports stalls.
_NEVER = timedelta(days=10000)


class _Owner:
    """Of the group that `ensure` has made, which belongs to one generation."""

    def __init__(self) -> None:
        self.group: dist.ProcessGroup | None = None
        session.dependants.add(self)

    def is_default(self) -> bool:
        return self.group is not None and self.group is dist.group.WORLD

    def forget_generation(self) -> None:
        if self.is_default():
            dist.destroy_process_group()
        elif not dist.is_initialized():
            # A default group that could not be made has used up its name, but not on a newcomer.
            dist.distributed_c10d._world.group_count = 0
        self.group = None


_owner = _Owner()


def is_own() -> bool:
    """Whether `ensure` has made the default group."""
    return _owner.is_default()


@functools.cache
def _take_over_subgroups() -> None:
    """Gloo and NCCL would wait for ever for their peers in a store that is not shared."""
    c10d: Any = dist.distributed_c10d
    plain = c10d._new_process_group_helper
    own = registration.with_own_backend(plain, c10d._world)

    @functools.wraps(plain)
    def make(*arguments: Any, **keywords: Any) -> Any:
        return (own if _owner.is_default() else plain)(*arguments, **keywords)

    c10d._new_process_group_helper = make


def ensure() -> None:
    """Makes one on Roundel's back end, unless the program has its own. It needs no address and no port."""
    rank, size = basics.rank(), basics.size()
    if not dist.is_initialized():
        registration.register()
        _take_over_subgroups()
        store = HashStore()
        dist.init_process_group(registration.NAME, store=store, rank=rank, world_size=size, timeout=_NEVER)
        _owner.group = dist.group.WORLD
    elif (dist.get_rank(), dist.get_world_size()) != (rank, size):
        raise ValueError(
            f"this worker is rank {rank} of {size}, but rank {dist.get_rank()} of {dist.get_world_size()} in "
            "the default group of torch.distributed; leave out the call of init_process_group"
        )
