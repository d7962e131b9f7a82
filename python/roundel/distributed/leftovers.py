"""What one call of an elastic function leaves behind, which must not reach into the next."""

import gc
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from roundel.distributed import dtensors
from roundel.distributed.attributes import Attribute
from roundel.torch.elastic.state import abandon_step

_SHARD_ANEW = (
    "a model can be sharded only once, for one set of ranks; build it inside the elastic function, or shard "
    "a copy.deepcopy() of it"
)


def _refuse_forward(*_: object) -> NoReturn:
    raise RuntimeError(
        "this DistributedDataParallel belongs to an earlier call of the elastic function; wrap the model "
        "anew in each call"
    )


class Leftovers:
    def __init__(self, function: Callable[..., Any]) -> None:
        outside = getattr(function, "__globals__", {})
        self._globals = {
            id(each): (name, weakref.ref(each)) for name, each in outside.items() if _is_module(each)
        }
        self._wrappers: weakref.WeakSet[DistributedDataParallel] = weakref.WeakSet()
        self.wrappers_made = 0
        self._hook = register_module_module_registration_hook(self._note_wrapper)
        self._attributes: list[Attribute] = []
        # Whether each was in training mode when a state first had it.
        self._modes: weakref.WeakKeyDictionary[Module, bool] = weakref.WeakKeyDictionary()
        self._call = object()
        self._has_meshes = False
        self._place: tuple[int, int] | None = None
        self.may_recover = False

    def close(self) -> None:
        self._hook.remove()
        self._attributes = []

    def _note_wrapper(self, parent: Module, *_: object) -> None:
        if isinstance(parent, DistributedDataParallel):
            self._wrappers.add(parent)
            self.wrappers_made += 1

    def adopt(self, attributes: Iterable[Attribute]) -> None:
        """Those of this call's state. Raises ValueError for a sharded model that outlives a call."""
        self._attributes = list(attributes)
        for attribute in self._attributes:
            if attribute.module is None:
                continue
            for module in attribute.value.modules():
                self._modes.setdefault(module, module.training)
            parameters: Any = filter(dtensors.is_dtensor, attribute.module.parameters())
            for mesh in {id(each.device_mesh): each.device_mesh for each in parameters}.values():
                self._has_meshes = True
                name, original = self._globals.get(id(attribute.module), ("", lambda: None))
                if self.may_recover and original() is attribute.module:
                    raise ValueError(f"the global variable {name!r} has been sharded, but {_SHARD_ANEW}")
                if vars(mesh).setdefault("_roundel_call", self._call) is not self._call:
                    raise ValueError(
                        f"the state's attribute {attribute.name!r} has the mesh of an earlier call: "
                        f"{_SHARD_ANEW}"
                    )

    def clear(self) -> None:
        """Between calls, once nothing of ours refers to the old state."""
        while self._attributes:
            abandon_step(self._attributes.pop().value)
        self._call = object()
        dtensors.clear_caches()
        gc.collect()
        # The program still has these. Their hooks on the parameters would break a new wrapper.
        for wrapper in list(self._wrappers):
            if hasattr(wrapper, "reducer"):
                wrapper._remove_autograd_hooks()
            for hook in getattr(wrapper, "_accum_grad_hooks", ()):
                hook.remove()
            vars(wrapper)["forward"] = _refuse_forward
        self._wrappers.clear()
        for module, is_training in self._modes.items():
            module.training = is_training

    def enter(self, rank: int, size: int) -> None:
        """Compiled code takes an equal mesh for the same, although the coordinate in it has changed."""
        if self._has_meshes and self._place != (rank, size) and "torch._dynamo" in sys.modules:
            sys.modules["torch._dynamo"].reset()
        self._place = (rank, size)


def _is_module(value: object) -> bool:
    """With no look at `__class__`, which a lazy proxy would answer by loading what it stands for."""
    return issubclass(type(value), Module)
