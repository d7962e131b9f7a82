"""Fits a line with rd.Sampler, with gradient accumulation and a commit after every second step.

Its arguments are the loader's workers, the noise of the augmentation, and kills such as STEP:RANK.
"""

import os
import random
import signal
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import roundel.distributed as rd

workers, noise, kills = int(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]
torch.manual_seed(0)
INPUTS = torch.randn(36, 4, dtype=torch.float64)  # The last batch of 7 has one sample.


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return len(INPUTS)

    def __getitem__(self, index):
        return index, INPUTS[index] + noise * (torch.randn(4) + random.random())


@rd.elastic
def main():
    model = DistributedDataParallel(torch.nn.Linear(4, 1, dtype=torch.float64))
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    sampler = rd.Sampler(Data(), 7, seed=3)
    state = rd.State(
        model=model, optimizer=optimizer, sampler=sampler, batches=0, ends=0, seen=torch.zeros(36)
    )
    loader = sampler.loader(Data(), num_workers=workers, persistent_workers=workers > 0)
    while sampler.epoch < 3:
        for indices, inputs in loader:
            loss = (model(torch.dropout(inputs, noise, True)) - 1).square().mean()
            (loss * sampler.weight).backward()
            seen = torch.bincount(indices[: sampler.share], minlength=36).float()
            dist.all_reduce(seen)
            state.seen += seen
            state.batches += 1
            if (kill := f"{state.batches}:{dist.get_rank()}") in kills and not os.path.exists(kill):
                open(kill, "x").close()
                signal.raise_signal(signal.SIGKILL)
            if state.batches % 2 == 0:
                optimizer.step()
                optimizer.zero_grad()
            if state.batches % 4 == 0:
                state.commit()
        state.ends += 1
    assert (state.seen.tolist(), state.ends) == ([3] * 36, 3)
    if dist.get_rank() == 0:
        print(*model.module.weight.flatten().tolist())


main()
