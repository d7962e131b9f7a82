"""Hashes of what a rank has of a model and its optimizer."""

import hashlib
from collections.abc import Iterable

import torch


def _hash(tensors: Iterable[torch.Tensor]) -> str:
    total = hashlib.sha256()
    for tensor in tensors:
        local = tensor.to_local() if hasattr(tensor, "to_local") else tensor
        if not local.isfinite().all():
            raise ValueError("training has diverged, so equal bits would prove nothing")
        total.update(local.detach().cpu().numpy().tobytes())
    return total.hexdigest()[:16]


def moments_of(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    return [
        optimizer.state[weight][name]
        for weight in model.parameters()
        for name in ("step", "exp_avg", "exp_avg_sq")
    ]


def fingerprints(model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, object]:
    return {"weights": _hash(model.parameters()), "moments": _hash(moments_of(model, optimizer))}
