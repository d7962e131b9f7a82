"""Trains the small transformer until it is stopped, and survives kills in the way of the named system.

usage: train_under_kills.py roundel|torchrun|torchft ddp|fsdp2 FOLDER

For each finished step every rank appends "RANK PID STEP BATCHES BEGUN ENDED" to FOLDER/steps. BATCHES counts
the ranks' batches that are in the model by then.
"""

import importlib
import os
import shutil
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import TCPStore

from small_transformer import Transformer, parallelize, sequences

BATCH = 8  # On each rank.
CHECKPOINT_STEPS = 20

system, layout = sys.argv[1:3]
folder = Path(sys.argv[3])
log = os.open(folder / "steps", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
if layout != "ddp":  # As at the top of such a program.
    importlib.import_module("torch.distributed.fsdp")


def compute_gradients(model: torch.nn.Module, step: int, rank: int) -> None:
    model(sequences(BATCH, step * 1000 + rank)).backward()


def report(rank: int, step: int, batches: int, begun: float) -> None:
    os.write(log, f"{rank} {os.getpid()} {step} {batches} {begun} {time.monotonic()}\n".encode())


def on_roundel() -> None:
    import roundel.distributed as rd

    @rd.elastic
    def train() -> None:
        rank, size = dist.get_rank(), dist.get_world_size()
        model = parallelize(Transformer(), layout)
        optimizer = torch.optim.AdamW(model.parameters())
        state = rd.State(model=model, optimizer=optimizer, step=0)
        while True:
            begun = time.monotonic()
            optimizer.zero_grad()
            compute_gradients(model, state.step, rank)
            with state.update():
                optimizer.step()
                state.step += 1
            report(rank, state.step, state.step * size, begun)

    train()


def load_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if layout == "ddp":
        weights, moments = torch.load(path)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
        return
    from torch.distributed.checkpoint import state_dict, state_dict_loader

    weights, moments = state_dict.get_state_dict(model, optimizer)
    state_dict_loader.load({"weights": weights, "moments": moments}, checkpoint_id=path)
    state_dict.set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)


def save_checkpoint(path: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    if layout == "ddp":
        if dist.get_rank() == 0:
            torch.save((model.state_dict(), optimizer.state_dict()), path)
        return
    from torch.distributed.checkpoint import filesystem, state_dict, state_dict_saver

    weights, moments = state_dict.get_state_dict(model, optimizer)
    writer = filesystem.FileSystemWriter(path, sync_files=False)
    state_dict_saver.save({"weights": weights, "moments": moments}, storage_writer=writer)


def on_torchrun() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    model = parallelize(Transformer(), layout)
    optimizer = torch.optim.AdamW(model.parameters())
    step = max((int(path.suffix[1:]) for path in folder.glob("saved.*")), default=0)
    if step:
        load_checkpoint(folder / f"saved.{step}", model, optimizer)
    while True:
        begun = time.monotonic()
        optimizer.zero_grad()
        compute_gradients(model, step, rank)
        optimizer.step()
        step += 1
        report(rank, step, step * size, begun)
        if step % CHECKPOINT_STEPS == 0:
            save_checkpoint(folder / "saving", model, optimizer)
            if rank == 0:
                (folder / "saving").rename(folder / f"saved.{step}")
                old = folder / f"saved.{step - CHECKPOINT_STEPS}"
                shutil.rmtree(old) if old.is_dir() else old.unlink(missing_ok=True)


def on_torchft() -> None:
    import torchft
    from torchft.checkpointing.pg_transport import PGTransport

    rank, timeout = int(os.environ["REPLICA"]), timedelta(seconds=5)
    network = Transformer()
    adamw = torch.optim.AdamW(network.parameters())

    def load(state: dict[str, dict[str, object]]) -> None:
        network.load_state_dict(state["weights"])
        adamw.load_state_dict(state["moments"])

    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    group = torchft.ProcessGroupGloo(timeout=timeout)
    manager = torchft.Manager(
        pg=group,
        load_state_dict=load,
        state_dict=lambda: {"weights": network.state_dict(), "moments": adamw.state_dict()},
        min_replica_size=2,
        timeout=timeout,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        replica_id=f"replica{rank}",
        hostname="127.0.0.1",
        checkpoint_transport=PGTransport(group, timeout, torch.device("cpu")),
        init_sync=False,
    )
    # Its DDP wrapper fails an assertion in the survivors of some kills. One flat sum is also faster.
    weights = list(network.parameters())
    gradients = torch.zeros(sum(each.numel() for each in weights))
    for weight, gradient in zip(weights, gradients.split([each.numel() for each in weights]), strict=True):
        weight.grad = gradient.view_as(weight)
    optimizer = torchft.Optimizer(manager, adamw)
    while True:
        begun, step = time.monotonic(), manager.current_step()
        optimizer.zero_grad(set_to_none=False)
        compute_gradients(network, step, rank)
        manager.allreduce(gradients).wait()
        optimizer.step()
        if manager.current_step() > step and manager.errored() is None:
            report(rank, manager.current_step(), manager.batches_committed(), begun)


{"roundel": on_roundel, "torchrun": on_torchrun, "torchft": on_torchft}[system]()
