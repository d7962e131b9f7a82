"""Which block of a DTensor this rank has. Importing DTensor is slow, so that is left to the program."""

import math
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

# For each dimension of the mesh: None to replicate, or the tensor's dimension and the split factor.
Cuts: TypeAlias = tuple[tuple[int, int] | None, ...]


class Block(NamedTuple):
    offset: tuple[int, ...]
    shape: tuple[int, ...]

    def of(self, whole: Tensor) -> Tensor:
        return whole[tuple(slice(first, first + length) for first, length in zip(*self, strict=True))]


def is_dtensor(value: object) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "_local_tensor")


def local_of(tensor: Tensor) -> Tensor:
    local: Any = getattr(tensor, "_local_tensor", None)
    if local is None:
        return tensor
    # The result of a collective that may still be under way.
    return local.trigger_wait() if hasattr(local, "trigger_wait") else local  # type: ignore[no-any-return]


def cuts_of(dtensor: Any, name: str) -> Cuts:
    cuts: list[tuple[int, int] | None] = []
    for placement in dtensor.placements:
        if not (placement.is_replicate() or type(placement).__name__ in ("Shard", "_StridedShard")):
            raise ValueError(
                f"the state's tensor {name!r} has the placement {placement!r}, so no rank has its values; "
                "redistribute it to Replicate() or Shard()"
            )
        factor = int(getattr(placement, "split_factor", 1))
        cuts.append(None if placement.is_replicate() else (placement.dim % dtensor.dim(), factor))
    return tuple(cuts)


def _chunk(runs: list[range], count: int, index: int) -> list[range]:
    """As torch.chunk, of the indices in all the runs."""
    length = -(-sum(map(len, runs)) // count)
    first, part = index * length, []
    for run in runs:
        part.append(run[max(first, 0) : max(first + length, 0)])
        first -= len(run)
    return [run for run in part if run]


def _block(shape: Sequence[int], mesh: Any, cuts: Cuts) -> Block | None:
    """None if this rank's elements are not adjacent."""
    coordinate = mesh.get_coordinate()
    if coordinate is None:
        return Block((0,) * len(shape), (0,) * len(shape))
    owned = [[range(length)] for length in shape]
    for cut, count, index in zip(cuts, mesh.shape, coordinate, strict=True):
        if cut is not None:
            axis, factor = cut
            pieces = (_chunk(owned[axis], factor, piece) for piece in range(factor))
            owned[axis] = [run for piece in pieces for run in _chunk(piece, count, index)]
    lengths = tuple(sum(map(len, runs)) for runs in owned)
    if any(runs and runs[-1].stop - runs[0].start != n for runs, n in zip(owned, lengths, strict=True)):
        return None
    return Block(tuple(runs[0].start if runs else 0 for runs in owned), lengths)


def block_of(tensor: Any, name: str) -> Block:
    """A plain tensor is its own."""
    if not is_dtensor(tensor):
        return Block((0,) * tensor.dim(), tuple(tensor.shape))
    block, local = _block(tensor.shape, tensor.device_mesh, cuts_of(tensor, name)), local_of(tensor)
    if block is None:
        raise ValueError(
            f"the state's tensor {name!r} has the placements {tensor.placements}, whose _StridedShard gives "
            "this rank several blocks; use Shard(), or put the attribute in rd.PerRank"
        )
    if block.shape != local.shape and (local.numel() or math.prod(block.shape)):
        raise ValueError(
            f"this rank's shard of the state's tensor {name!r} has the shape {list(local.shape)}, but its "
            f"placements {tensor.placements} give {list(block.shape)}; cut it as torch.chunk does"
        )
    return block


def empty(shape: Sequence[int], dtype: torch.dtype, mesh: Any, cuts: Cuts, device: Any) -> Tensor:
    from torch.distributed.tensor import DTensor, Replicate, Shard
    from torch.distributed.tensor.placement_types import _StridedShard

    def placement(axis: int, factor: int) -> Any:
        return Shard(axis) if factor == 1 else _StridedShard(axis, split_factor=factor)

    block = _block(shape, mesh, cuts)
    return DTensor.from_local(
        torch.empty(block.shape if block else 0, dtype=dtype, device=device),
        mesh,
        [placement(*cut) if cut else Replicate() for cut in cuts],
        run_check=False,
        shape=torch.Size(shape),
        stride=tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))),
    )


def clear_caches() -> None:
    """They would answer with an old mesh that equals the new one, and has this worker's old coordinate."""
    if (package := sys.modules.get("torch.distributed.tensor")) is None:
        return
    propagator = package.DTensor._op_dispatcher.sharding_propagator

    def clear_this_threads(*_: object) -> None:
        propagator.propagate_op_sharding.cache.cache_clear()
        if hasattr(torch._C, "_clear_DTensor_sharding_propagator_cache"):
            torch._C._clear_DTensor_sharding_propagator_cache()

    clear_this_threads()
    if torch.cuda.is_initialized():
        # A GPU's backward pass has a thread of its own.
        with torch.enable_grad():
            leaf = torch.zeros((), device="cuda", requires_grad=True)
            leaf.register_hook(clear_this_threads)
            leaf.clone().backward()
    redistribution = package._redistribute
    for cached in (
        getattr(redistribution, "_gen_transform_infos", None),
        getattr(propagator, "_propagate_tensor_meta_cached", None),
        package._collective_utils.MeshTopoInfo.build_from_mesh,
    ):
        if cached is not None and hasattr(cached, "cache_clear"):
            cached.cache_clear()
    getattr(redistribution, "_planner_cache", {}).clear()
    vars(package._random)["_rng_tracker"] = None
