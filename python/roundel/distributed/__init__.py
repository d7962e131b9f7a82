"""A back end for torch.distributed, which PyTorch finds by its entry points, and elastic training with it."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from roundel.distributed.elastic_function import elastic
    from roundel.distributed.sampler import Sampler
    from roundel.distributed.state import Interrupt, PerRank, State

__all__ = ["Interrupt", "PerRank", "Sampler", "State", "elastic"]

_MODULES = {"elastic": "elastic_function", "Sampler": "sampler"}


# Late, since this package loads in the middle of `import torch`.
def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'state')}"), name)
