"""The allreduce of a sparse tensor, which is a gathering of all ranks' entries."""

import torch
from torch import Tensor

from roundel.common.basics import Average, Sum
from roundel.common.collectives import Collectives, Pending
from roundel.common.process_sets import ProcessSet


def start_allreduce(
    via: Collectives[Tensor], tensor: Tensor, name: str | None, op: int, process_set: ProcessSet
) -> Pending[Tensor]:
    if not tensor.is_sparse or op not in (Average, Sum):
        raise ValueError("sparse_allreduce_async takes a sparse COO tensor, and Average or Sum")
    shape, members = tensor.shape, process_set.size() or 1

    def join(parts: list[Tensor]) -> Tensor:
        indices, values = parts
        return torch.sparse_coo_tensor(
            indices.t(), values / members if op == Average else values, shape, check_invariants=False
        )

    return via.allgather([tensor._indices().t(), tensor._values()], name, process_set, blocks=False).then(
        join
    )
