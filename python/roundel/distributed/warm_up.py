"""Does ahead what PyTorch leaves to the first step, so that no peer waits for it in a recovery."""

import contextlib
import gc
import importlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel

from roundel.distributed import dtensors, generators


def _train(model: torch.nn.Module) -> None:
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.ones(2, 2)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    optimizer.load_state_dict(optimizer.state_dict())


def _rehearse() -> None:
    """On a group that has no peers. It leaves the GPU alone, whose slot another worker may still have."""
    uses_meshes = "torch.distributed.tensor" in sys.modules
    from torch.testing._internal.distributed.fake_pg import FakeStore

    from roundel.distributed import creation  # noqa: F401

    hook = sys.excepthook
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    try:
        _train(DistributedDataParallel(torch.nn.Linear(2, 2), init_sync=False))
        if uses_meshes:
            fsdp: Any = importlib.import_module("torch.distributed.fsdp")
            _train(fsdp.fully_shard(torch.nn.Linear(2, 2), mesh=init_device_mesh("cpu", (2,))))
    finally:
        dist.destroy_process_group()
        dtensors.clear_caches()
        sys.excepthook = hook


@contextlib.contextmanager
def warmed_up() -> Iterator[None]:
    """Meanwhile the collector ignores all that exists by now, so that a recovery's collection is short."""
    was_collecting, was_frozen, states = gc.isenabled(), gc.get_freeze_count() > 0, generators.save()
    gc.disable()
    try:
        # It only saves time, so a PyTorch that lacks a part of it goes without.
        with contextlib.suppress(Exception), warnings.catch_warnings(), torch.device("cpu"):
            warnings.simplefilter("ignore")
            importlib.import_module("torch._dynamo")
            _rehearse()
    finally:
        generators.restore(states)
        gc.freeze()
        if was_collecting:
            gc.enable()
    try:
        yield
    finally:
        if not was_frozen:
            gc.unfreeze()
