"""Trains a global net under DDP through the faults in its arguments, and then with none, to the same bits."""

import copy
import gc
import os
import random
import sys
import weakref
from pathlib import Path

import faults
import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import roundel.distributed as rd
from roundel.common import session

SETTINGS = dict(word.split("=") for word in sys.argv[1:] if "=" in word)
BACKEND = SETTINGS.get("backend", "roundel")
STYLE = SETTINGS.get("style", "update")
STEPS = int(SETTINGS.get("steps", 8))
torch.set_num_threads(1)
init_process_group = dist.init_process_group


def init_after_faults(backend, **options):
    if backend != "fake":
        faults.at("init", 0)
    init_process_group(backend, **options)


dist.init_process_group = init_after_faults


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 6)
        self.conv = nn.Conv2d(6, 6, 2).to(memory_format=torch.channels_last)
        self.rest = nn.Sequential(nn.BatchNorm2d(6), nn.Dropout(0.3), nn.Flatten(), nn.Linear(24, 6))
        self.head = nn.Linear(6, 11)
        self.head.weight = self.embedding.weight
        self.register_buffer("replaced", torch.zeros(2))

    def forward(self, tokens, step):
        self.replaced = self.replaced + tokens.sum()
        hidden = self.conv(self.embedding(tokens).permute(0, 3, 1, 2))
        return self.head(self.rest(faults.in_backward(hidden, step) if hidden.requires_grad else hidden))


net = Net()  # With no seed, so a newcomer's differs.
kept = []  # Old wrappers that the program holds on to.
optimizers = weakref.WeakSet()


def note_usage():
    gc.collect()
    counts = [len(os.listdir(f"/proc/self/{folder}")) for folder in ("fd", "task")]
    segments = Path("/proc/self/maps").read_text().count("memfd:")
    print("usage", *counts, segments, len(gc.get_objects()))


def listening_addresses():
    own = {os.path.realpath(each).rpartition("/")[2] for each in Path("/proc/self/fd").iterdir()}
    rows = [
        line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()
    ]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


def change(state, model):
    state.scaler.step(state.optimizer)
    faults.at("update", state.step)
    state.scaler.update()
    state.scheduler.step()
    state.average.data.lerp_(model.module.head.bias.data, 0.5)
    state.step += 1


@rd.elastic(backend=BACKEND)
def train(start):
    assert len(optimizers) == 0, "an old optimizer is alive"
    rank = dist.get_rank()
    assert os.environ.get("RANK", "0") == str(rank)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(rank)
    if start is not None:
        net.load_state_dict(start)
    faults.at("start", 0)
    group = dist.new_group()
    model = DistributedDataParallel(net, process_group=group, find_unused_parameters=BACKEND == "gloo")
    if len(kept) < 2:
        kept.append(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, fused=True)
    optimizers.add(optimizer)
    state = rd.State(
        model=model,
        optimizer=optimizer,
        scheduler=torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.7),
        scaler=torch.amp.GradScaler("cpu", growth_interval=3),
        average=torch.zeros(11),
        first=copy.deepcopy(net.state_dict()),
        losses=rd.PerRank([]),
        step=0,
    )
    assert state.is_resumed or state.step == 0
    print("from step", state.step)
    assert net.training
    first_step = state.step
    while state.step < STEPS:
        net.eval()
        dist.barrier()
        faults.at("evaluation", state.step)
        dist.barrier()
        net.train()
        tokens = torch.randint(11, (4, 3, 3))
        loss = model(tokens, state.step).square().mean() * (random.random() + np.random.rand())
        state.scaler.scale(loss).backward()
        state.losses.append(loss.item())
        if STYLE == "update":
            with state.update():
                change(state, model)
            assert session.state.is_in_place()
        else:
            change(state, model)
            state.commit()
        optimizer.zero_grad()
        if state.step == first_step + 1:
            note_usage()
    faults.at("end", state.step)
    names = ("model", "optimizer", "scheduler", "scaler", "average", "losses")
    return faults.bits({name: getattr(state, name) for name in names}), state.first


disturbed, first = train(None)
faults.require_all_done()
assert listening_addresses() == ({"0100007F"} if BACKEND == "gloo" else set())
print("again")
gc.collect()
assert train(first)[0] == disturbed
print("same bits")
dist.destroy_process_group()
