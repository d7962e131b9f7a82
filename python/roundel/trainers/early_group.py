"""The default group of torch.distributed before an elastic trainer begins to train."""

import os

import torch.distributed as dist

from roundel.common import basics
from roundel.distributed import default_group

_stand_in: object = None


def ensure() -> None:
    """A newcomer or spare is not in the job yet, so its collectives go to no other worker."""
    global _stand_in
    basics.init()
    if os.environ.get("ROUNDEL_ROLE") == "newcomer" and not dist.is_initialized() and _stand_in is None:
        from torch.testing._internal.distributed.fake_pg import FakeStore

        dist.init_process_group("fake", store=FakeStore(), rank=basics.rank(), world_size=basics.size())
        _stand_in = dist.group.WORLD
    default_group.ensure()


def close() -> None:
    """From now on this worker is in the job."""
    global _stand_in
    if dist.is_initialized() and dist.group.WORLD is _stand_in:
        dist.destroy_process_group()
    _stand_in = False
