"""Gives the share of a training loop's time that the check for drift takes, for models of several sizes.

usage: roundel run -np 2 python time_drift_check.py [SECONDS]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import roundel.torch as hvd
from roundel.common.drift import VotedCheck
from steps import BATCH, LAYERS, WIDTH, seconds_of

spent = 0.0


def timed(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        global spent
        began = time.perf_counter()
        result = method(*arguments)
        spent += time.perf_counter() - began
        return result

    return call


def share_of_time(width: int, seconds: float) -> float:
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.01))
    hvd.broadcast_parameters(model.state_dict(), 0)
    batch = torch.randn(BATCH, width)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    before, began = spent, time.perf_counter()
    while hvd.broadcast_object(time.perf_counter() - began < seconds):
        seconds_of(step, 20)
    return (spent - before) / (time.perf_counter() - began)


for name in ("after_update", "votes", "count_votes"):
    setattr(VotedCheck, name, timed(getattr(VotedCheck, name)))
hvd.init()
for width in (16, 256, WIDTH):
    shares = hvd.allgather_object(share_of_time(width, float(sys.argv[1]) if sys.argv[1:] else 60))
    if hvd.rank() == 0:
        print(f"{LAYERS * width * (width + 1):>10} parameters: {max(shares):.2%}")
