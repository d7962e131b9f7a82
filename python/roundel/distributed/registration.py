"""The entry points by which PyTorch finds the back end. This module loads at every `import torch`."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

NAME = "roundel"
# `roundel run --torch-backend` sets it.
VARIABLE = "ROUNDEL_TORCH_BACKEND"
_REPLACED = ("gloo", "nccl", "nccl2", "nccl-lazy", "nccl-legacy", "mpi", "ucc")
_DEVICES = ["cpu", "cuda"]


def _create(options: Any, _backend_options: object) -> Any:
    from roundel.distributed.creation import create

    return create(options)


def register() -> None:
    """Makes init_process_group("roundel") work."""
    import torch.distributed as dist

    if NAME.upper() not in dist.Backend._plugins:
        dist.Backend.register_backend(NAME, _create, extended_api=True, devices=_DEVICES)


def on_import_of_torch() -> None:
    """An exception here would fail `import torch`, so this does nothing outside a job."""
    if "ROUNDEL_AGENT" not in os.environ and "TORCHELASTIC_RUN_ID" not in os.environ:
        return
    import torch.distributed as dist

    wanted = os.environ.get(VARIABLE, "")
    if wanted not in ("", NAME):
        raise ValueError(f"{VARIABLE} is {wanted!r}; set it to {NAME}, or leave it out")
    if not wanted and not dist.is_available():
        return
    register()
    if not wanted:
        return
    if hasattr(dist.Backend, "_ensure_backend_registered"):
        for name in _REPLACED:
            dist.Backend.register_backend(name, _create, extended_api=True, devices=_DEVICES)
    else:
        c10d: Any = dist.distributed_c10d
        c10d._new_process_group_helper = with_own_backend(c10d._new_process_group_helper, c10d._world)


def with_own_backend(make_group: Callable[..., Any], world: Any) -> Callable[..., Any]:
    """For a PyTorch that makes its built-in back ends without a look at the registry."""

    @functools.wraps(make_group)
    def make(*arguments: Any, **keywords: Any) -> Any:
        call = inspect.signature(make_group).bind(*arguments, **keywords)
        named = call.arguments["backend"]
        if named == "fake":
            return make_group(*arguments, **keywords)
        call.arguments["backend"] = NAME
        group, store = make_group(*call.args, **call.kwargs)
        if group in world.pg_map:
            world.pg_map[group] = (named, store)
        return group, store

    return make
