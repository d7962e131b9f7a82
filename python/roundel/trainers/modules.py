"""What a rank's model has beside the weights that all ranks share."""

from typing import Any

import torch
from torch.nn import Module

from roundel.distributed.attributes import Attribute

# By name: whether a module is in training mode, and whether a parameter requires a gradient.
Modes = dict[str, bool]


def modes(model: Module) -> Modes:
    """A worker may be interrupted in an evaluation, and callbacks freeze and thaw layers."""
    training = {name: module.training for name, module in model.named_modules()}
    return training | {name: parameter.requires_grad for name, parameter in model.named_parameters()}


def set_modes(model: Module, saved: Modes) -> None:
    """Layers that have been made since keep theirs."""
    for name, module in model.named_modules():
        module.training = saved.get(name, module.training)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(saved.get(name, parameter.requires_grad))


def buffers(model: Module) -> dict[tuple[str, str], Any]:
    return {
        (prefix, name): buffer
        for prefix, module in model.named_modules()
        for name, buffer in module._buffers.items()
        if buffer is not None and name not in module._non_persistent_buffers_set
    }


@torch.no_grad()
def set_buffers(model: Module, saved: dict[tuple[str, str], Any]) -> None:
    for key, buffer in buffers(model).items():
        buffer.copy_(saved[key])


def load_optimizer(optimizer: Any, saved: dict[str, Any]) -> None:
    """As rd.State does, which keeps moments that are more precise than their parameters."""
    Attribute("optimizer", optimizer, is_per_rank=False).write(saved)


def forget_scaled_step(scaler: Any) -> None:
    """A GradScaler that was interrupted between unscale_() and update() would refuse the next step."""
    if hasattr(scaler, "_per_optimizer_states"):
        scaler._per_optimizer_states.clear()
