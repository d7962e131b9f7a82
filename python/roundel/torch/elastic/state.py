"""The state of a PyTorch program."""

import copy
from collections.abc import Iterable
from typing import Any

import torch

from roundel.common.arguments import either
from roundel.common.elastic import ObjectState, _Caller
from roundel.common.objects import broadcast_object
from roundel.common.shards import refuse_shard
from roundel.common.state_adapter import Contents
from roundel.torch.elastic.sampler import ElasticSampler
from roundel.torch.functions import broadcast_optimizer_state, broadcast_parameters
from roundel.torch.optimizer import parameters_of
from roundel.torch.tensors import TENSORS, Tensors


class StateHandler:
    """Looks after one attribute of a TorchState. What a program's own handler keeps is not in checkpoints."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def save(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define save()")

    def restore(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define restore()")

    def sync(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define sync()")

    def set_value(self, value: Any) -> None:
        self.value = value
        self.save()


class _StateDictHandler(StateHandler):
    """A TorchState leaves the values of these to the library. Their methods are for subclasses."""

    def __init__(self, value: Any) -> None:
        super().__init__(value)
        self._saved = copy.deepcopy(value.state_dict())

    def save(self) -> None:
        self._saved = copy.deepcopy(self.value.state_dict())

    def restore(self) -> None:
        self.value.load_state_dict(copy.deepcopy(self._saved))

    def sync(self) -> None:
        self.value.load_state_dict(broadcast_object(self.value.state_dict()))


class ModelStateHandler(_StateDictHandler):
    def __init__(self, value: Any = None, *, model: Any = None) -> None:
        super().__init__(either("value", value, "model", model))

    def sync(self) -> None:
        broadcast_parameters(self.value.state_dict(), root_rank=0)


class OptimizerStateHandler(_StateDictHandler):
    def __init__(self, value: Any = None, *, optimizer: Any = None) -> None:
        super().__init__(either("value", value, "optimizer", optimizer))

    def sync(self) -> None:
        broadcast_optimizer_state(self.value, root_rank=0)


class SamplerStateHandler(_StateDictHandler):
    def __init__(self, value: Any = None, *, sampler: Any = None) -> None:
        super().__init__(either("value", value, "sampler", sampler))


_STOCK = (ModelStateHandler, OptimizerStateHandler, SamplerStateHandler)
_registry: list[tuple[type, type[StateHandler]]] = list(
    zip((torch.nn.Module, torch.optim.Optimizer, ElasticSampler), _STOCK, strict=True)
)


def get_handler_registry() -> list[tuple[type, type[StateHandler]]]:
    return _registry


def set_handler_registry(registry: Iterable[tuple[type, type[StateHandler]]]) -> None:
    """Of the pairs of a type and a handler, the first that fits a value counts."""
    global _registry
    _registry = list(registry)


class TorchState(ObjectState):
    """Whatever has state_dict() and load_state_dict(), such as a scheduler too, is restored in place."""

    def __init__(self, model: Any = None, optimizer: Any = None, **kwargs: Any) -> None:
        self._handlers: dict[str, StateHandler] = {}
        # By attribute: the values of an object that has been put there since the last save.
        self._assigned: dict[str, Any] = {}
        self._modes: list[tuple[torch.nn.Module, bool]] = []  # Whether each was training, at the last save.
        values = {"model": model, "optimizer": optimizer, **kwargs}
        for name, value in values.items():
            handler = next((handler for kind, handler in _registry if isinstance(value, kind)), None)
            if handler is not None and handler not in _STOCK:
                vars(self)[name] = value
                self._handlers[name] = handler(value)
            else:
                # The first FSDP's shards cannot be told from its state_dict.
                for parameter in _parameters(value):
                    refuse_shard(parameter, f"the state's attribute {name!r}")
        super().__init__(**{name: value for name, value in values.items() if name not in self._handlers})

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = vars(self)
        if name in attributes.get("_handlers", ()):
            self._handlers[name].set_value(value)
        elif name in attributes.get("_names", ()) and name in attributes and has_state_dict(value):
            self._assigned[name] = copy.deepcopy(value.state_dict())
        super().__setattr__(name, value)

    def save(self) -> None:
        super().save()
        self._assigned.clear()
        models = [value for value in self._values() if isinstance(value, torch.nn.Module)]
        self._modes = [(module, module.training) for model in models for module in model.modules()]
        for handler in self._handlers.values():
            handler.save()

    def restore(self) -> None:
        super().restore()
        self._install(
            Contents(tensor_holders=copy.deepcopy(self._assigned) if self._caller is _Caller.PROGRAM else {})
        )
        for handler in self._handlers.values():
            handler.restore()
        if self._caller is not _Caller.PROGRAM:
            for module, is_training in self._modes:
                module.training = is_training
            for value in self._values():
                abandon_step(value)

    def sync(self) -> None:
        super().sync()
        self._assigned.clear()
        for handler in self._handlers.values():
            handler.sync()

    def _values(self) -> list[Any]:
        return [getattr(self, name) for name in (*self._names, *self._handlers)]

    def _tensor_access(self) -> Tensors:
        return TENSORS

    def _contents(self) -> Contents:
        contents = Contents()
        for name, value in super()._contents().values.items():
            if isinstance(value, torch.optim.Optimizer):
                TENSORS.note_gpu_of(parameters_of(value))
            elif isinstance(value, torch.Tensor):
                TENSORS.note_gpu_of([value])
            if has_state_dict(value):
                contents.tensor_holders[name] = value.state_dict()
            else:
                contents.values[name] = value
        return contents

    def _install(self, contents: Contents | None) -> None:
        super()._install(contents)
        for name, state_dict in contents.tensor_holders.items() if contents else ():
            holder: Any = getattr(self, name, None)
            if not has_state_dict(holder):
                raise ValueError(
                    f"the saved state has a state_dict for {name!r}; give every TorchState of the job "
                    "that object"
                )
            holder.load_state_dict(state_dict)


def _parameters(value: Any) -> Iterable[torch.Tensor]:
    if isinstance(value, torch.nn.Module):
        return value.parameters()
    return parameters_of(value) if isinstance(value, torch.optim.Optimizer) else ()


def abandon_step(value: Any) -> None:
    """Drops what a step that was cut short has left outside the state_dict."""
    for parameter in _parameters(value):
        parameter.grad = None
    if isinstance(value, torch.optim.Optimizer) and "found_inf" in vars(value):
        # A GradScaler lends these to a fused optimizer for one step, and would apply them to the next too.
        del vars(value)["found_inf"]
        vars(value).pop("grad_scale", None)
    if isinstance(value, torch.amp.GradScaler) and value.is_enabled():
        value._per_optimizer_states.clear()


def has_state_dict(value: Any) -> bool:
    return hasattr(value, "load_state_dict") and hasattr(value, "state_dict") and not isinstance(value, type)
