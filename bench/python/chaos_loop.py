"""A worker of `bench/chaos training` with a loop of its own. Its plan is in the working directory."""

import contextlib
import itertools
import random
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import roundel.distributed as rd
from fingerprints import fingerprints, moments_of
from small_transformer import Transformer, parallelize, sequences
from training_chaos.killer import Killer

# An epoch's last batch has 2 samples, so some ranks get none.
SAMPLES, GLOBAL_BATCH = 52, 10


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    whole: torch.Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return whole.detach().cpu()


class Table(nn.Module):
    """Rows that move between the ranks at each step, by a redistribute that a stale mesh would get wrong."""

    def __init__(self, device: torch.device, is_sharded: bool) -> None:
        super().__init__()
        rows = torch.arange(70.0, device=device).view(10, 7)
        if is_sharded:
            from torch.distributed.device_mesh import init_device_mesh
            from torch.distributed.tensor import Shard, distribute_tensor

            rows = distribute_tensor(
                rows, init_device_mesh(device.type, (dist.get_world_size(),)), [Shard(0)]
            )
        self.rows = nn.Parameter(rows, requires_grad=False)

    def forward(self) -> torch.Tensor:
        if not hasattr(self.rows, "redistribute"):
            return self.rows.roll(1, 0) + 1
        from torch.distributed.tensor import DTensor, Replicate, Shard

        assert isinstance(self.rows, DTensor)
        whole = self.rows.redistribute(placements=[Replicate()]).to_local().roll(1, 0) + 1
        return DTensor.from_local(whole, self.rows.device_mesh).redistribute(placements=[Shard(0)])


class Training:
    """A model for each of the scenario's layouts, and one optimizer for all."""

    def __init__(self, killer: Killer, device: torch.device, is_parallel: bool = True) -> None:
        layouts, dropout = killer.scenario.layouts, 0 if killer.scenario.resizes else 0.1
        models = [Transformer(dropout=dropout).to(device) for _ in layouts]
        # Gloo's and NCCL's order of adding depends on the buckets, which a new wrapper would lay out anew.
        keeps_buckets = killer.scenario.backend != "roundel"
        wrapped = (parallelize(*pair, keeps_buckets) for pair in zip(models, layouts, strict=True))
        self.models = nn.ModuleList(wrapped if is_parallel else models)
        self.optimizer = torch.optim.AdamW(self.models.parameters())
        self.table = Table(device, is_parallel and list(layouts) != ["ddp"])
        self._data = sequences(SAMPLES, 0).to(device)

    def loss(self, indices: list[int]) -> torch.Tensor:
        self.optimizer.zero_grad()
        return torch.stack([model(self._data[indices]) for model in self.models]).sum()

    def change(self, rows: torch.Tensor) -> None:
        self.optimizer.step()
        self.table.rows.copy_(rows)

    def tensors(self) -> list[torch.Tensor]:
        moments = moments_of(self.models, self.optimizer)
        return [_whole(each) for each in (*self.models.parameters(), *moments, self.table.rows)]


def batches(sampler: rd.Sampler) -> Iterator[list[int]]:
    return itertools.chain.from_iterable(itertools.repeat(sampler))


def difference_from_one_process(killer: Killer, training: Training, steps: int) -> float:
    """A second sampler deals the same batches again, and each rank trains on the whole of them."""
    alone, sampler = (
        Training(killer, torch.device("cpu"), is_parallel=False),
        rd.Sampler(SAMPLES, GLOBAL_BATCH),
    )
    for indices in itertools.islice(batches(sampler), steps):
        shares: list[list[int]] = [[] for _ in range(dist.get_world_size())]
        dist.all_gather_object(shares, indices[: sampler.share])
        alone.loss([index for share in shares for index in share]).backward()
        alone.change(alone.table())
    differences = [(a - b).abs().max() for a, b in zip(training.tensors(), alone.tensors(), strict=True)]
    return float(torch.stack(differences).max())


def train(killer: Killer, device: torch.device) -> object:
    scenario, rank, size = killer.scenario, dist.get_rank(), dist.get_world_size()
    killer.begin(rank, size)
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(rank)
    training, sampler = Training(killer, device), rd.Sampler(SAMPLES, GLOBAL_BATCH)
    state = rd.State(
        models=training.models,
        optimizer=training.optimizer,
        table=training.table,
        sampler=sampler,
        step=0,
        own_losses=rd.PerRank(0.0),
    )
    killer.resume(state.step)
    uses_update, source = scenario.saves_by == "update", batches(sampler)
    while state.step < scenario.steps or size < scenario.size or not killer.is_done:
        killer.enter("forward", state.step)
        noise = 0 if scenario.resizes else random.random() + np.random.rand()
        loss, rows = training.loss(next(source)) * sampler.weight * (1 + noise), training.table()
        killer.enter("backward")
        loss.backward()
        state.own_losses += loss.item()
        killer.enter("vote")
        with state.update() if uses_update else contextlib.nullcontext():
            killer.enter("update")
            training.change(rows)
            state.step += 1
            killer.enter("commit")
        if not uses_update:
            state.commit()
        if size < scenario.size:
            time.sleep(0.2)  # Leaves the cores to the replacement, and rounding few steps to grow in.
    if scenario.resizes:
        return difference_from_one_process(killer, training, state.step)
    rest = {
        "step": state.step,
        "own_losses": state.own_losses,
        "table": _whole(training.table.rows)[:, 0].tolist(),
    }
    return fingerprints(training.models, training.optimizer) | rest


def main(device: torch.device) -> None:
    killer = Killer(Path.cwd())
    if killer.scenario.resizes:
        torch.set_default_dtype(torch.float64)

    @rd.elastic(backend=killer.scenario.backend)
    def watched() -> object:
        try:
            return train(killer, device)
        except BaseException:
            killer.enter("rejoin")
            raise

    killer.finish(watched())


if __name__ == "__main__":
    main(torch.device("cpu"))
