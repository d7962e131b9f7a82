"""The attributes of a state: what is saved of each, and how that is put back."""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from roundel.torch.elastic.state import has_state_dict

# The keys and indices that lead to a tensor.
Path: TypeAlias = tuple[Any, ...]
_CONTAINERS = (dict, list, tuple)
_SIMPLE = frozenset((int, float, bool, str, type(None)))


def items_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """All in nested dictionaries, lists and tuples that is neither one of those nor a number or text."""
    if not isinstance(value, _CONTAINERS):
        yield path, value
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if type(item) not in _SIMPLE:
            yield from items_in(item, (*path, key))


def collect_tensors(container: Any, found: list[Tensor]) -> None:
    """The tensors among items_in(), in that order. It runs at each step."""
    for item in container.values() if isinstance(container, dict) else container:
        if type(item) in _SIMPLE:
            continue
        if isinstance(item, _CONTAINERS):
            collect_tensors(item, found)
        elif isinstance(item, Tensor):
            found.append(item)


def _child_of_wrapper(module: Module) -> str | None:
    if isinstance(module, DistributedDataParallel | DataParallel):
        return "module"
    return "_orig_mod" if "_orig_mod" in module._modules else None


def _plain_prefixes(module: Module, actual: str = "", plain: str = "") -> Iterator[tuple[str, str]]:
    """For each wrapper's child: its prefix in the state dict, and what that would be with no wrappers."""
    wrapped = _child_of_wrapper(module)
    for name, child in module._modules.items():
        if child is not None:
            prefixes = (f"{actual}{name}.", plain if name == wrapped else f"{plain}{name}.")
            yield from _plain_prefixes(child, *prefixes)
            if name == wrapped:
                yield prefixes


class Attribute:
    def __init__(self, name: str, value: Any, is_per_rank: bool) -> None:
        self.name = name
        self.is_per_rank = is_per_rank
        self.assign(value)

    def assign(self, value: Any) -> None:
        self.value = value
        self.is_holder = has_state_dict(value)
        self.module: Module | None = None
        while isinstance(value, Module):
            self.module = value
            value = value._modules.get(_child_of_wrapper(value) or "")
        self._prefixes = list(_plain_prefixes(self.module)) if self.module is not None else []

    def check(self) -> None:
        """Raises ValueError for what would come back wrong."""
        for _, item in () if self.is_holder else items_in(self.value):
            if has_state_dict(item):
                raise ValueError(
                    f"the state's attribute {self.name!r} is a {type(self.value).__name__} with a "
                    f"{type(item).__name__} in it, which would be replaced and not loaded; give that an "
                    "attribute of its own"
                )
        if type(self.value).__name__ == "ZeroRedundancyOptimizer":
            raise ValueError(
                f"the state's attribute {self.name!r} is a ZeroRedundancyOptimizer, which differs between "
                "ranks; use fully_shard, or at a fixed size give the state rd.PerRank(optimizer.optim)"
            )
        if self.module is not None and not self.is_per_rank:
            for name, parameter in self.module.named_parameters():
                if vars(parameter).keys() & {"_is_flat_param", "_fsdp_flattened"}:
                    raise ValueError(
                        f"the state's tensor '{self.name}/{name}' is a shard of FullyShardedDataParallel, "
                        "which differs between ranks; use fully_shard, or at a fixed size give the state "
                        "rd.PerRank(list(model.parameters())) and rd.PerRank(optimizer)"
                    )

    def parameter_for(self, path: Path) -> Tensor | None:
        """That which an optimizer's tensor belongs to."""
        if isinstance(self.value, Optimizer) and len(path) > 2 and path[0] == "state":
            index = path[1]
            for group in self.value.param_groups if isinstance(index, int) else ():
                if index < len(group["params"]):
                    return group["params"][index]  # type: ignore[no-any-return]
                index -= len(group["params"])
        return None

    def read(self) -> Any:
        if self.module is None:
            return self.value.state_dict() if self.is_holder else self.value
        own = self._state_dict_of(self.module)
        if not self._prefixes:
            return own
        plain: Any = collections.OrderedDict((self._plain(key), item) for key, item in own.items())
        versions = getattr(own, "_metadata", {})
        plain._metadata = {self._plain(f"{key}.")[:-1]: item for key, item in versions.items()}
        return plain

    def write(self, saved: Any) -> None:
        try:
            if self.module is not None:
                self._write_module(self.module, saved)
            elif isinstance(self.value, Optimizer):
                self._write_optimizer(saved)
            elif self.is_holder:
                self.value.load_state_dict(saved)
            elif isinstance(self.value, torch.Generator):
                self.value.set_state(saved.get_state())
            else:
                self.assign(saved)
        except (RuntimeError, ValueError, KeyError) as error:
            raise ValueError(f"the saved state does not fit the attribute {self.name!r}: {error}") from error

    @staticmethod
    def _state_dict_of(module: Module) -> dict[str, Any]:
        is_stock = type(module).state_dict is Module.state_dict
        return module.state_dict(keep_vars=True) if is_stock else module.state_dict()

    def _plain(self, key: str) -> str:
        for actual, plain in self._prefixes:
            if key.startswith(actual):
                return plain + key[len(actual) :]
        return key

    def _write_module(self, module: Module, saved: dict[str, Any]) -> None:
        if self._prefixes:
            own = self._state_dict_of(module)
            actual = {self._plain(key): key for key in own}
            saved = collections.OrderedDict((actual.get(key, key), item) for key, item in saved.items())
            vars(saved)["_metadata"] = getattr(own, "_metadata", None)
        module.load_state_dict(saved)

    def _write_optimizer(self, saved: dict[str, Any]) -> None:
        """Left to itself, it would round its moments to the type of their parameters."""
        with getattr(torch.optim, "preserve_state_dtype_on_load", contextlib.nullcontext)():
            self.value.load_state_dict(saved)
        for index, moments in saved.get("state", {}).items():
            loaded = self.value.state.get(self.parameter_for(("state", index, None)), {})
            for key, moment in loaded.items():
                if isinstance(moment, Tensor) and moment.dtype != getattr(
                    moments.get(key), "dtype", moment.dtype
                ):
                    loaded[key] = moments[key].to(moment.device)
