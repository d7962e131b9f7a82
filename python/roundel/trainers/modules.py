"""What a rank's model has beside the weights that all ranks share."""

from typing import Any

import torch
from torch.nn import Module


def modes(model: Module) -> dict[str, set[str]]:
    """A worker may be interrupted in an evaluation, and callbacks freeze and thaw layers."""
    return {
        "evaluating": {name for name, module in model.named_modules() if not module.training},
        "frozen": {name for name, parameter in model.named_parameters() if not parameter.requires_grad},
    }


def set_modes(model: Module, saved: dict[str, set[str]]) -> None:
    for name, module in model.named_modules():
        module.training = name not in saved["evaluating"]
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(name not in saved["frozen"])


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


def forget_scaled_step(scaler: Any) -> None:
    """A GradScaler that was interrupted between unscale_() and update() would refuse the next step."""
    if hasattr(scaler, "_per_optimizer_states"):
        scaler._per_optimizer_states.clear()
