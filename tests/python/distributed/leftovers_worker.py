"""Elastic functions that recover once, and keep or hide what they should not."""

import contextlib
import copy
import sys
import weakref

import faults
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import roundel.distributed as rd
import roundel.torch as hvd
from roundel.common import session
from roundel.distributed import communicator

torch.set_num_threads(1)
torch.manual_seed(0)
net = nn.Linear(3, 2)
unsharded = copy.deepcopy(net)
ones = torch.ones(3)


def abort(rank):
    """The ranks take turns, since the launcher evicts one that alone keeps failing."""
    dist.barrier()
    if dist.get_rank() == rank:
        session.context.abort(b"the test wants a recovery")
    with pytest.raises(hvd.HorovodInternalError):
        dist.barrier()


@rd.elastic
def imports_nothing():
    before = set(sys.modules)
    for model in (DistributedDataParallel(nn.Linear(3, 2)), fully_shard(nn.Linear(3, 2), mesh=mesh())):
        model(ones).sum().backward()
        torch.optim.AdamW(model.parameters()).step()
    assert set(sys.modules) - before == set(), "a spare would import these while its peers wait"


def mesh():
    return dist.init_device_mesh("cpu", (2,))


@rd.elastic
def keeps_things(kept):
    if kept:
        with pytest.raises(RuntimeError, match="wrap the model anew"):
            kept["wrapper"](ones)
        with pytest.raises(hvd.HorovodInternalError, match="belongs to an earlier call"):
            kept["group"].allreduce([ones.clone()]).wait()
        with pytest.raises(ValueError, match="has the mesh of an earlier call"):
            rd.State(model=kept["sharded"])
        with pytest.raises(RuntimeError, match="belongs to an earlier call"):
            kept["state"].commit()
        with pytest.raises(ValueError, match=r"'unsharded' has been sharded.*copy.deepcopy"):
            rd.State(model=fully_shard(unsharded, mesh=mesh()))
        assert rd.State(model=fully_shard(copy.deepcopy(net), mesh=mesh())).is_resumed
        return
    sharded = fully_shard(copy.deepcopy(net), mesh=mesh())
    state = rd.State(model=sharded)
    kept.update(wrapper=DistributedDataParallel(net), group=dist.new_group(), sharded=sharded, state=state)
    state.commit()
    abort(0)


@rd.elastic
def swallows_errors(wrappers, draws, compiles):
    """Its optimizer also steps outside the update, and its wrapper comes after the state."""
    assert [each() for each in wrappers] == [None] * len(wrappers)
    draws.append(torch.rand(()).item())
    own = nn.Linear(3, 2, bias=False)
    nn.init.zeros_(own.weight)
    optimizer = torch.optim.SGD(own.parameters(), lr=1, fused=True)
    state = rd.State(model=own, optimizer=optimizer, step=0)
    model = DistributedDataParallel(own)
    wrappers.append(weakref.ref(model))
    if compiles:
        model = torch.compile(model, backend="aot_eager")

    def step():
        optimizer.zero_grad()
        loss = model(ones * (1 + 2 * dist.get_rank())).sum()
        is_disturbed = (len(wrappers), state.step) in ((1, 1), (2, 2))
        if is_disturbed and state.step == 1:
            abort(1)
        loss.backward()
        if state.step < 2:
            with state.update():
                optimizer.step()
                state.step += 1
            assert session.state.is_in_place()
            return
        optimizer.step()
        if is_disturbed:
            abort(0)
        with state.update():
            state.step += 1

    while state.step < 4:
        with contextlib.suppress(RuntimeError):
            step()
    assert (len(wrappers), len(set(draws))) == (3, 1)
    assert faults.bits(own.weight) == faults.bits(torch.full((2, 3), -8.0))


@rd.elastic(reproducible=False)
def has_no_state(calls):
    calls.append(communicator.reproducible)
    if len(calls) == 1:
        abort(0)
    return calls


@rd.elastic
def makes_tensors_late(saved):
    """Tensors that a new call lacks come back with their placements, or as this rank had them."""
    torch.manual_seed(dist.get_rank())
    stage = nn.Linear(3, 1 + dist.get_rank())
    models = {"stage": stage, "sharded": fully_shard(copy.deepcopy(net), mesh=mesh())}
    optimizers = {name: torch.optim.Adam(model.parameters()) for name, model in models.items()}
    state = rd.State(
        stage=rd.PerRank(stage),
        own_optimizer=rd.PerRank(optimizers["stage"]),
        sharded=models["sharded"],
        optimizer=optimizers["sharded"],
        averages={},
    )
    if not state.is_resumed:
        for name, model in models.items():
            model(ones).sum().backward()
            optimizers[name].step()
        state.averages["weight"] = models["sharded"].weight.detach().to(torch.complex64)
        state.commit()
    saved.append((faults.bits([models, optimizers, state.averages]), state.averages["weight"].placements))
    if len(saved) == 1:
        abort(1)
    assert saved[0] == saved[-1]
    return len(saved)


imports_nothing()
assert has_no_state([]) == [False, False]
assert makes_tensors_late([]) == 2
keeps_things({})
swallows_errors([], [], compiles=False)
swallows_errors([], [], compiles=True)
print("done")
