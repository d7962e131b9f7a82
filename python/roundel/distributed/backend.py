"""The back end for a PyTorch whose Backend class can be derived from in Python."""

from datetime import timedelta

import torch
from torch._C import _distributed_c10d as c10d

from roundel.distributed.communicator import Communicator, name_for
from roundel.distributed.methods import Methods
from roundel.distributed.registration import NAME
from roundel.torch.tensors import SharedBuffer


class Backend(Methods, c10d.Backend):
    supports_splitting = True

    def __init__(self, group: Communicator, _options: object = None) -> None:
        c10d.Backend.__init__(self, group.rank, group.size)
        self.group = group

    @property
    def options(self) -> c10d.Backend.Options:
        options = c10d.Backend.Options(NAME, timedelta(milliseconds=self.group.native.timeout_ms))
        options.global_ranks_in_group = self.group.ranks
        return options

    def split(self, _store: object, ranks: list[int], options: c10d.Backend.Options) -> "Backend | None":
        if self.group.rank not in ranks:
            return None
        members = [self.group.ranks[rank] for rank in ranks]
        return Backend(
            Communicator(name_for(options.group_name, options.group_desc), members, options._timeout)
        )

    def supports_tensor_alloc(self, device: int | torch.device) -> bool:
        """DDP asks with an index, for its buckets. FSDP asks with a device, and allocates at each step."""
        return device == -1

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        """The host's workers reduce it where it lies."""
        return SharedBuffer(size, dtype).part(0, size)

    def perform_nocolor_split(self, _device: torch.device) -> None:
        """Ranks outside a new group take no part in making it."""

    def eager_connect_single_device(self, _device: torch.device | None) -> None:
        """NCCL connects at the group's first tensor on a GPU."""


Adapter = Backend
