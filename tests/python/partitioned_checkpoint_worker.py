"""Trains with DDP or FSDP2 up to a step. Each rank saves what it has, as whole tensors, before and after.

fixtures/checkpoint_v2 is from `fsdp 3` on two ranks, and its live.pt is that run's after-0.pt.
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

import roundel.distributed as rd


class Net(nn.Module):
    """No number of rows is a multiple of the ranks, and the gain has too few to give each rank one."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(7, 5)
        self.norm = nn.BatchNorm1d(5)
        self.gain = nn.Parameter(torch.ones(1, 5))
        self.head = nn.Linear(5, 7)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.norm(self.embedding(tokens)) * self.gain)


def whole(tensors):
    return {
        name: (tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor).clone()
        for name, tensor in tensors.items()
    }


@rd.elastic
def main(kind, steps):
    torch.manual_seed(0)
    net = Net()
    if kind == "ddp":
        model = nn.parallel.DistributedDataParallel(net)
    else:
        from torch.distributed.fsdp import fully_shard

        model = fully_shard(net, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    rank = dist.get_rank()
    state = rd.State(model=model, optimizer=optimizer, step=0, losses=torch.zeros(4), seen=rd.PerRank(0))

    def save(name):
        moments = {number: whole(each) for number, each in optimizer.state_dict()["state"].items()}
        values = {"step": state.step, "losses": state.losses, "seen": state.seen}
        torch.save({"model": whole(net.state_dict()), "moments": moments, **values}, f"{name}-{rank}.pt")

    save("before")
    while state.step < steps:
        tokens = (torch.arange(4) * (rank + 1) + state.step) % 7
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(tokens), (tokens + 1) % 7)
        loss.backward()
        total = loss.detach().clone()
        dist.all_reduce(total)
        with state.update():
            optimizer.step()
            state.losses[state.step] = total
            state.step += 1
            state.seen += 10 + rank
    save("after")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
