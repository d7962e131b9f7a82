"""A small elastic PyTorch job.

It prints "worker PID" at its start, and rank 0 "step SIZE BEGUN ENDED" for each step.

usage: elastic_torch.py roundel|torchrun STOP_FILE
Under torchrun it loads and saves no checkpoint, which is in torchrun's favour.
"""

import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

import roundel.torch as hvd

launcher, stop_file = sys.argv[1:]
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
sgd = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)


def train(
    network: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    rank: int,
    size: int,
    end_step: Callable[[torch.Tensor], object],
) -> None:
    stops = torch.zeros(1)
    while not stops:
        time.sleep(0.002)  # Leaves a worker that is starting some of the machine.
        begun = time.monotonic()
        optimizer.zero_grad()
        network(torch.randn(32, 256)).square().mean().backward()
        optimizer.step()
        end_step(stops.fill_(os.path.exists(stop_file)))
        if rank == 0:
            print(f"step {size} {begun} {time.monotonic()}\n", end="", flush=True)


def train_on_roundel(state: hvd.elastic.TorchState) -> None:
    def end_step(stops: torch.Tensor) -> None:
        hvd.allreduce_(stops)
        state.commit()

    train(model, state.optimizer, hvd.rank(), hvd.size(), end_step)


print(f"worker {os.getpid()}\n", end="", flush=True)
if launcher == "roundel":
    hvd.init()
    hvd.elastic.run(train_on_roundel)(hvd.elastic.TorchState(model, hvd.DistributedOptimizer(sgd)))
else:
    dist.init_process_group("gloo")
    train(
        torch.nn.parallel.DistributedDataParallel(model),
        sgd,
        dist.get_rank(),
        dist.get_world_size(),
        dist.all_reduce,
    )
