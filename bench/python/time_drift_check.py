"""Gives the share of a training loop's time that the check for drift takes, for models of several sizes.

usage: roundel run -np 2 python time_drift_check.py torch|tensorflow [SECONDS]
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import roundel.numpy as job
from roundel.common.drift import VotedCheck
from roundel.common.drift_watch import Watch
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


def torch_step(width: int) -> Callable[[], None]:
    import torch

    import roundel.torch as hvd

    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(LAYERS)))
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=0.01))
    hvd.broadcast_parameters(model.state_dict(), 0)
    batch = torch.randn(BATCH, width)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def tensorflow_step(width: int) -> Any:
    import tensorflow as tf

    import roundel.tensorflow as hvd

    weights = [tf.Variable(tf.eye(width)) for _ in range(LAYERS)]
    batch = tf.random.normal((BATCH, width))

    def step() -> None:
        with tf.GradientTape() as tape:
            values = batch
            for weight in weights:
                values = values @ weight
            loss = tf.reduce_mean(tf.square(values))
        gradients = hvd.DistributedGradientTape(tape).gradient(loss, weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.assign_sub(0.01 * gradient)

    return tf.function(step, autograph=False)


def measure(step: Callable[[], None], seconds: float) -> tuple[float, float]:
    """The time of a step, and the check's share."""
    step()
    steps, before, began = 0, spent, time.perf_counter()
    while job.broadcast_object(time.perf_counter() - began < seconds):
        seconds_of(step, 20)
        steps += 20
    total = time.perf_counter() - began
    return total / steps, max(job.allgather_object((spent - before) / total))


for owner, name in ((VotedCheck, "after_update"), (VotedCheck, "votes"), (VotedCheck, "count_votes")):
    setattr(owner, name, timed(getattr(owner, name)))
setattr(Watch, "count_step", timed(Watch.count_step))  # noqa: B010
make_step = {"torch": torch_step, "tensorflow": tensorflow_step}[sys.argv[1]]
job.init()
for width in (16, 256, WIDTH):
    step_seconds, share = measure(make_step(width), float(sys.argv[2]) if sys.argv[2:] else 40)
    if job.rank() == 0:
        print(f"width {width}: {share:.2%} of steps of {1000 * step_seconds:.2f} ms")
