"""Keeps one rank's shard of a tensor from replacing those of the others."""

from typing import Any

from roundel.common.process_sets import global_process_set, has_peers


def refuse_shard(value: Any, name: str) -> None:
    """Raises ValueError for a part of a tensor of PyTorch's, which need not have been imported."""
    kind = type(value)
    if not any(each.__name__ == "Tensor" for each in kind.__mro__):
        return
    marks = vars(value) if hasattr(value, "__dict__") else {}
    is_shard = (
        kind.__name__ == "ShardedTensor"
        or not all(each.is_replicate() for each in getattr(value, "placements", ()))
        # Of the first FSDP.
        or marks.get("_is_flat_param")
        or marks.get("_fsdp_flattened")
    )
    if is_shard and has_peers(global_process_set):
        raise ValueError(
            f"{name} holds one rank's shard of a {kind.__name__}, which would overwrite the other ranks' "
            "shards; load the weights before you shard the model, and save it with "
            "torch.distributed.checkpoint"
        )
