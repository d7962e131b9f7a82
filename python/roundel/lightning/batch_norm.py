"""Trainer(sync_batchnorm=True). Lightning's own plugin takes PyTorch's layer, which refuses the CPU."""

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.batchnorm import _BatchNorm

from roundel.torch.sync_batch_norm import SyncBatchNorm


class _SyncedInTraining(SyncBatchNorm):
    """As PyTorch's layer, also with no running statistics. Ranks may predict unequal numbers of batches."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input) if self.training else _BatchNorm.forward(self, input)


class BatchNormSync:
    """Like Lightning's LayerSync. It changes the layers' classes in place, so hooks and references hold."""

    def __init__(self) -> None:
        self._classes: dict[Module, type[Module]] = {}

    def apply(self, model: Module) -> Module:
        for name, layer in model.named_modules():
            if not isinstance(layer, _BatchNorm) or isinstance(layer, SyncBatchNorm):
                continue
            if getattr(layer, "process_group", None) is not None:
                continue
            if type(layer).forward not in (_BatchNorm.forward, torch.nn.SyncBatchNorm.forward):
                raise ValueError(
                    f"sync_batchnorm=True would lose the forward() of {name}, a {type(layer).__name__}; "
                    "derive that class from hvd.SyncBatchNorm"
                )
            self._classes[layer] = type(layer)
            layer.__class__ = _SyncedInTraining
        return model

    def revert(self, model: Module) -> Module:
        for layer, original in self._classes.items():
            layer.__class__ = original
        return model
