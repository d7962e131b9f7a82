"""Trains sharded models side by side, through the faults in its arguments.

With `replace`, it trains again with no faults, and the bits must agree. With `resize`, it compares its
result with that of one process.
"""

import gc
import random
import sys
import weakref

import faults
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import roundel.distributed as rd

torch.set_num_threads(1)
models = weakref.WeakSet()


def build(dropout):
    """Few sizes divide evenly, and some ranks have nothing of the last layer."""
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(5, 6),
        nn.Dropout(dropout),
        nn.Linear(6, 5),
        nn.Linear(5, 7),
        nn.Linear(7, 7),
        nn.Linear(7, 1),
    )
    models.add(net)
    return net.double()


def shard(net, mesh):
    fully_shard(net[3], mesh=mesh)
    return fully_shard(net, mesh=mesh)


def tensor_parallel(net, mesh):
    return parallelize_module(net, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


@rd.elastic
def replace():
    assert len(models) == 0, "an old model is alive"
    grid = dist.init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    nets = nn.ModuleDict(
        {
            "fsdp": shard(build(0.2), dist.init_device_mesh("cpu", (4,))),
            "hsdp": shard(build(0.2), grid),
            "strided": shard(tensor_parallel(build(0.2), grid["tp"]), grid["dp"]),
        }
    )
    assert "_StridedShard" in repr(nets["strided"][0].weight.placements)
    optimizer = torch.optim.AdamW(nets.parameters(), lr=0.01, foreach=False)
    torch.manual_seed(grid["dp"].get_local_rank())
    state = rd.State(model=nets, optimizer=optimizer, step=0)
    print("from step", state.step)
    while state.step < 3:
        for net in nets.values():
            faults.in_backward(net(torch.randn(3, 5).double()), state.step).square().mean().backward()
        with state.update():
            torch.nn.utils.clip_grad_norm_(nets["fsdp"].parameters(), 0.1)
            optimizer.step()
            faults.at("update", state.step)
            state.step += 1
        optimizer.zero_grad()
    faults.at("end", state.step)
    whole = {name: tensor.full_tensor() for name, tensor in nets.state_dict().items()}
    return faults.bits([nets, optimizer]), whole


def batch(step):
    return torch.randn(6, 5, generator=torch.Generator().manual_seed(step)).double()


@rd.elastic
def resize():
    """Until it has had each of the sizes in its arguments."""
    rank, size = dist.get_rank(), dist.get_world_size()
    mesh = dist.init_device_mesh("cpu", (size,))
    net = shard(build(0), mesh) if size > 1 else build(0)
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.001)
    torch.manual_seed(rank)
    random.seed(0)
    columns = distribute_tensor(torch.zeros(2, 5), mesh, [Shard(1)])
    state = rd.State(model=net, optimizer=optimizer, columns=columns, sizes=[], step=0)
    draws = [None] * size
    dist.all_gather_object(draws, (torch.rand(()).item(), random.random()))
    own, common = map(set, zip(*draws, strict=True))
    assert (len(own), len(common)) == (size, size if 1 in state.sizes else 1)
    while state.sizes != list(map(int, sys.argv[2].split(","))):
        net(batch(state.step).chunk(size)[rank]).square().mean().backward()
        # Each rank must cut the sum by the coordinate that it has now.
        added = distribute_tensor(torch.arange(10.0).view(2, 5), mesh, [Replicate()], src_data_rank=None) * 1
        with state.update():
            optimizer.step()
            state.columns += added.redistribute(placements=[Shard(1)])
            state.step += 1
            is_new = state.sizes[-1:] != [size]
            state.sizes += [size] * is_new
        optimizer.zero_grad()
        if is_new:
            print("trained at size", size)
    assert torch.equal(state.columns.full_tensor(), torch.arange(10.0).view(2, 5) * state.step)
    return state.step, [each.full_tensor() if size > 1 else each for each in net.parameters()]


if sys.argv[1] == "replace":
    disturbed, whole = replace()
    faults.require_all_done()
    print("again")
    gc.collect()
    assert replace()[0] == disturbed
    print("same bits")
else:
    steps, parameters = resize()
    alone = build(0)
    optimizer = torch.optim.AdamW(alone.parameters(), lr=0.001)
    for step in range(steps):
        optimizer.zero_grad()
        alone(batch(step)).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(parameters, list(alone.parameters()), rtol=0, atol=1e-9)
    print("as one process")
