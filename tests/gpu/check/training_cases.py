"""A ResNet learns Fashion-MNIST on several ranks, against one process with the same global batches.

It is in float64, so that rounding stays far below any mistake.
"""

import gzip
import os
import signal
import time
from pathlib import Path

import stand_in
import torch
from torch import nn

import gpu
import roundel.torch as hvd
from gpu import DEVICE

STEPS, BATCH, WIDTH = (9, 12, 4) if stand_in.IS_USED else (60, 96, 32)
TOLERANCE = 1e-6


def read(name, header):
    data = gzip.decompress(Path(os.environ["FASHION_MNIST"], f"t10k-{name}-ubyte.gz").read_bytes())
    return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)


IMAGES = read("images-idx3", 16).view(-1, 1, 28, 28)[: STEPS * BATCH].double() / 255
LABELS = read("labels-idx1", 8)[: STEPS * BATCH].long()


class Block(nn.Module):
    def __init__(self, width, norm):
        super().__init__()
        self.down = nn.Sequential(
            nn.Conv2d(width, 2 * width, 3, 2, 1, bias=False), norm(2 * width), nn.SiLU()
        )
        self.residual = nn.Sequential(nn.Conv2d(2 * width, 2 * width, 3, 1, 1, bias=False), norm(2 * width))

    def forward(self, images):
        images = self.down(images)
        return nn.functional.silu(images + self.residual(images))


def make(norm):
    torch.manual_seed(0)
    stem = nn.Conv2d(1, WIDTH, 3, 1, 1, bias=False)
    head = nn.Linear(4 * WIDTH * 7 * 7, 10)
    model = nn.Sequential(stem, norm(WIDTH), Block(WIDTH, norm), Block(2 * WIDTH, norm), nn.Flatten(), head)
    model.to(DEVICE, torch.float64)
    return model, torch.optim.Adam(model.parameters(), 1e-3)


def step(model, optimizer, number, rank, size):
    rows = slice(number * BATCH + rank, (number + 1) * BATCH, size)
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(IMAGES[rows].to(DEVICE)), LABELS[rows].to(DEVICE))
    loss.backward()
    optimizer.step()
    return loss


def compare_with_one_process(model):
    alone, optimizer = make(nn.BatchNorm2d)
    losses = [step(alone, optimizer, number, 0, 1).item() for number in range(STEPS)]
    ours, theirs = gpu.on_cpu([model.state_dict(), alone.state_dict()])
    difference = max((ours[name] - theirs[name]).abs().max().item() for name in theirs)
    torch.testing.assert_close(ours, theirs, atol=TOLERANCE, rtol=0)
    assert losses[-1] < losses[0], losses
    return {"largest_difference": difference, "tolerance": TOLERANCE, "losses": [losses[0], losses[-1]]}


def case_training():
    model, optimizer = make(hvd.SyncBatchNorm)
    optimizer = hvd.DistributedOptimizer(optimizer, groups=3)
    hvd.broadcast_parameters(model.state_dict(), 0)
    for number in range(STEPS):
        step(model, optimizer, number, hvd.rank(), hvd.size())
    return compare_with_one_process(model)


def case_training_with_a_kill_and_a_join():
    """Rank 0 dies in a backward pass. The others train on, and then wait for its replacement."""
    workers, is_victim = (
        int(os.environ["WORKERS"]),
        hvd.rank() == 0 and os.environ["ROUNDEL_ROLE"] == "member",
    )
    model, optimizer = make(hvd.SyncBatchNorm)
    optimizer = hvd.DistributedOptimizer(optimizer, groups=3)
    state = hvd.elastic.TorchState(model, optimizer, number=0, sizes=[], seconds=None)

    def die(_):
        if is_victim and state.number == STEPS // 3:
            Path("killed_at").write_text(str(time.monotonic()))
            signal.raise_signal(signal.SIGKILL)

    model[0].weight.register_hook(die)

    @hvd.elastic.run
    def train(state):
        while state.number < STEPS:
            if state.number == 2 * STEPS // 3 and hvd.size() < workers:
                time.sleep(0.05)
            else:
                step(model, optimizer, state.number, hvd.rank(), hvd.size())
                state.number += 1
                state.sizes.append(hvd.size())
            state.commit()
            if state.seconds is None and state.number > STEPS // 3:
                state.seconds = time.monotonic() - float(Path("killed_at").read_text())

    train(state)
    assert state.sizes[0] == state.sizes[-1] == workers == state.sizes[STEPS // 3] + 1, state.sizes
    return {**compare_with_one_process(model), "seconds_from_kill_to_step": state.seconds}
