"""Times PyTorch's collectives and a training step. Rank 0 prints "result FORM BYTES SECONDS" for each.

usage: time_torch.py horovod|gloo [BYTES...]
Roundel and Horovod both run it as `horovod`, each from its own environment.
"""

import functools
import importlib
import statistics
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from steps import BATCH, LAYERS, WIDTH, seconds_of, time_added

is_gloo = sys.argv[1] == "gloo"
if is_gloo:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    add_up: Callable[[torch.Tensor], object] = dist.all_reduce
else:
    hvd: Any = importlib.import_module("horovod.torch")
    hvd.init()
    rank, size = hvd.rank(), hvd.size()
    add_up = functools.partial(hvd.allreduce_, op=hvd.Sum)


def time_allreduce(count: int) -> float:
    tensor = torch.full((count,), rank + 1.0)
    add_up(tensor)
    if not (tensor == size * (size + 1) / 2).all():
        sys.exit("the sum is wrong")
    call = functools.partial(add_up, tensor.zero_())
    estimate = torch.tensor([seconds_of(call, 10)])
    add_up(estimate)
    times = max(3, int(0.1 * size / estimate.item()))
    return statistics.median(seconds_of(call, times) for _ in range(7))


def make_step(is_distributed: bool) -> tuple[Callable[[], None], torch.Tensor]:
    torch.manual_seed(0)
    model: torch.nn.Module = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    weight = next(model.parameters())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if is_distributed and is_gloo:
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif is_distributed:
        optimizer = hvd.DistributedOptimizer(optimizer, model.named_parameters())
    batch = torch.randn(size, BATCH, WIDTH)[rank]

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step, weight


def time_added_to_a_step() -> float:
    (alone, _), (together, weight) = make_step(False), make_step(True)
    added = time_added(alone if rank == 0 else None, together, lambda: add_up(torch.zeros(1)))
    total = weight.detach().clone()
    add_up(total)
    if not torch.allclose(total, weight * size, rtol=1e-6, atol=0):
        sys.exit("the ranks' weights differ")
    return added


results = [("allreduce_", int(word), time_allreduce(int(word) // 4)) for word in sys.argv[2:]]
results.append(("step", 0, time_added_to_a_step()))
for result in results if rank == 0 else ():
    print("result", *result)
