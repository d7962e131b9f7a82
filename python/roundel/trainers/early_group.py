"""The default group of torch.distributed before an elastic trainer begins to train."""

import os

import torch.distributed as dist

from roundel.common import basics
from roundel.distributed import default_group

# A newcomer or spare has only a planned rank until it trains.
is_outside_job = os.environ.get("ROUNDEL_ROLE") == "newcomer"


def ensure() -> None:
    """Outside the job, collectives go to no other worker."""
    basics.init()
    if is_outside_job and not dist.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", store=FakeStore(), rank=basics.rank(), world_size=basics.size())
    default_group.ensure()


def close() -> None:
    global is_outside_job
    if is_outside_job and dist.is_initialized() and dist.get_backend() == "fake":
        dist.destroy_process_group()
    is_outside_job = False
