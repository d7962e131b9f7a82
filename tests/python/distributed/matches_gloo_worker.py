"""Ordinary uses of torch.distributed, whose numbers must not depend on the back end.

    roundel run -np 4 python matches_gloo_worker.py /tmp/gloo ddp fsdp2
    roundel run -np 4 --torch-backend roundel python matches_gloo_worker.py /tmp/roundel ddp fsdp2

Each rank prints its losses, and saves its numbers in FOLDER/CASE.RANK.pt. The cases `trainer` and
`accelerate` take any number of ranks, and the others 4.
"""

import argparse
import os
import runpy
import sys
from itertools import pairwise
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss
from torch.nn.parallel import DistributedDataParallel

EXAMPLE = Path(__file__).resolve().parents[3] / "examples" / "python" / "train_hugging_face.py"
MODEL = "distilbert/distilgpt2"
STEPS, BATCH = 5, 8
# No number of ranks here divides the width, so that shards are padded.
WIDTH, HIDDEN = 15, 64

CASES = {}


def case(function):
    """A case takes a folder that all ranks share. It returns lists of tensors, or of numbers, by name:

    this rank's `losses`, the weights `before` and `after` training, and any more that are to be compared.
    """
    CASES[function.__name__] = function
    return function


def network():
    return nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, WIDTH))


def sgd(model):
    """Unlike Adam, it hides no wrong scale of the gradients, and does not magnify their rounding errors."""
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


def batch(step, replica):
    inputs = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(100 * step + replica))
    return inputs, inputs.flip(1).sin()


def weights(model):
    """Whole copies, also of those that are sharded."""
    tensors = [parameter.detach() for parameter in model.parameters()]
    return [tensor.full_tensor() if isinstance(tensor, DTensor) else tensor.clone() for tensor in tensors]


def train(model, optimizer=None, steps=range(STEPS), replica=None, forward=None):
    """Ranks with the same `replica` see the same data. By default no two do."""
    optimizer = optimizer or sgd(model)
    before, losses = weights(model), []
    for step in steps:
        inputs, targets = batch(step, dist.get_rank() if replica is None else replica)
        optimizer.zero_grad()
        loss = mse_loss((model if forward is None else forward)(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return {"losses": losses, "before": before, "after": weights(model)}


def line():
    return init_device_mesh("cpu", (4,))


def square():
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))


def sharded(model, mesh):
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    return model


@case
def ddp(folder):
    # The ranks begin with different weights, so the constructor's broadcast matters.
    torch.manual_seed(dist.get_rank())
    model = nn.Sequential(network(), nn.BatchNorm1d(WIDTH), network())
    numbers = train(DistributedDataParallel(model, bucket_cap_mb=0.002))
    return {**numbers, "buffers": list(model.buffers())}


@case
def ddp_unused_parameters(folder):
    class Branches(nn.Module):
        """The first branch is used by rank 0, the second by the others, and the third by none."""

        def __init__(self):
            super().__init__()
            self.branches = nn.ModuleList(network() for _ in range(3))

        def forward(self, inputs):
            return self.branches[min(dist.get_rank(), 1)](inputs)

    return train(DistributedDataParallel(Branches(), find_unused_parameters=True))


@case
def ddp_power_sgd(folder):
    model = DistributedDataParallel(network())
    state = powerSGD_hook.PowerSGDState(None, matrix_approximation_rank=2, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    numbers = train(model)
    assert state.compression_stats()[0] > 2, "the gradients were not compressed"
    return numbers


@case
def ddp_sparse_gradients(folder):
    embedding = nn.Embedding(50, WIDTH, sparse=True)
    model = DistributedDataParallel(nn.Sequential(embedding, network()))
    numbers = train(model, forward=lambda inputs: model((inputs[:, 0].abs() * 20).long() % 50))
    assert embedding.weight.grad.is_sparse
    return numbers


@case
def fsdp2(folder):
    return train(sharded(network(), line()))


@case
def hsdp(folder):
    return train(sharded(network(), square()))


@case
def tensor_parallel(folder):
    """Each rank brings rows of its own, which takes an allgather and a reduce-scatter."""
    plan = {"0": ColwiseParallel(input_layouts=Shard(0)), "2": RowwiseParallel(output_layouts=Shard(0))}
    return train(parallelize_module(network(), line(), plan))


@case
def tensor_parallel_with_fsdp2(folder):
    mesh = square()
    model = parallelize_module(network(), mesh["inner"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return train(sharded(model, mesh["outer"]), replica=mesh["outer"].get_local_rank())


@case
def pipeline_1f1b(folder):
    """A stage on each rank. Only the last has losses."""
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(rank)
    model = network()
    stage = PipelineStage(model, rank, size, torch.device("cpu"))
    schedule = Schedule1F1B(stage, n_microbatches=BATCH, loss_fn=mse_loss)
    optimizer, before, losses = sgd(model), weights(model), []
    for step in range(STEPS):
        inputs, targets = batch(step, 0)
        optimizer.zero_grad()
        of_step = []
        if stage.is_first:
            schedule.step(inputs)
        elif stage.is_last:
            schedule.step(target=targets, losses=of_step)
        else:
            schedule.step()
        optimizer.step()
        losses += [loss.item() for loss in of_step]
    return {"losses": losses, "before": before, "after": weights(model)}


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def resume(model, folder, saved):
    """Loads a checkpoint, which must hold the weights `saved`, and trains on with its momentum."""
    optimizer = sgd(model)
    state = state_of(model, optimizer)
    dcp.load(state, checkpoint_id=folder)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    numbers = train(model, optimizer, range(STEPS, 2 * STEPS))
    torch.testing.assert_close(numbers["before"], saved, rtol=0, atol=0)
    return numbers


@case
def checkpoint_resharded(folder):
    """Four shards are saved, and two are loaded."""
    model = sharded(network(), line())
    optimizer = sgd(model)
    saved = train(model, optimizer)["after"]
    dcp.save(state_of(model, optimizer), checkpoint_id=folder)
    return resume(sharded(network(), square()), folder, saved)


@case
def checkpoint_async(folder):
    """Another thread saves, in a group of its own, while training goes on. Whole replicas are loaded."""
    model = sharded(network(), line())
    optimizer = sgd(model)
    saved = train(model, optimizer)["after"]
    saving = dcp.async_save(state_of(model, optimizer), checkpoint_id=folder, process_group=dist.new_group())
    meanwhile = train(model, optimizer, range(STEPS, 2 * STEPS))["after"]
    saving.result()
    numbers = resume(DistributedDataParallel(network()), folder, saved)
    torch.testing.assert_close(numbers["after"], meanwhile)
    return numbers


def train_compiled(model, forward, **options):
    """Also counts the graphs: there are more if the compiler traces the Python code of a back end."""
    # aot_eager traces forward and backward as Inductor does, but runs no C++ compiler, which takes long.
    compiler = CompileCounterWithBackend("aot_eager")
    numbers = train(model, forward=torch.compile(forward, backend=compiler, **options))
    assert compiler.frame_count > 0, "nothing was compiled"
    return {**numbers, "graphs": [compiler.frame_count]}


@case
def compiled_ddp(folder):
    class Wide(nn.Module):
        """It fills several buckets, at whose bounds the compiler splits the graph."""

        def __init__(self):
            super().__init__()
            widths = [WIDTH, 520, 520, 520, WIDTH]
            self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise(widths))

        def forward(self, values):
            for layer in self.layers:
                values = layer(values).tanh()
            return values

    model = DistributedDataParallel(Wide(), bucket_cap_mb=1)
    return train_compiled(model, model)


@case
def compiled_collectives(folder):
    model, world = network(), dist.group.WORLD

    def forward(inputs):
        centered = inputs - functional.all_reduce(inputs.mean(0), "sum", world) / 4
        exchanged = functional.all_to_all_single(centered, None, None, world)
        outputs = model(functional.all_gather_single(exchanged, 0, world))
        return functional.reduce_scatter_single(outputs, "sum", 0, world) / 4

    return train_compiled(model, forward, fullgraph=True)


def block_sums(model):
    """Every weight of a large model counts in one of these sums, which are small enough to save."""
    return [weight.detach().reshape(-1, 256).sum(1).double() for weight in model.parameters()]


def text():
    return " ".join(
        f"Worker {number} sent {7 * number % 31} tensors to its neighbor." for number in range(12)
    )


@case
def trainer(folder):
    """Runs the example, and watches its model from outside."""
    from transformers import GPT2LMHeadModel

    losses, before = [], []

    def watch(module, inputs, outputs):
        if isinstance(module, GPT2LMHeadModel):
            before.extend([] if losses else block_sums(module))
            losses.append(outputs.loss.item())

    book = folder / f"book.{os.environ['RANK']}.txt"
    book.write_text(text())
    arguments = [EXAMPLE, book, "--output", folder / "tuned", "--batch-size", 1, "--length", 16]
    with (
        mock.patch.object(sys, "argv", list(map(str, arguments))),
        nn.modules.module.register_module_forward_hook(watch),
    ):
        finished = runpy.run_path(str(EXAMPLE), run_name="__main__")["trainer"]
    if finished.is_world_process_zero():
        (folder / "tuned" / "model.safetensors").unlink()  # It must exist, and takes 330 MB.
    logged = [[entry["loss"], entry["grad_norm"]] for entry in finished.state.log_history if "loss" in entry]
    return {"losses": losses, "before": before, "after": block_sums(finished.model), "logged": logged}


@case
def accelerate(folder):
    from accelerate import Accelerator
    from transformers import AutoModelForCausalLM, AutoTokenizer

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    sequences = torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(text())).unfold(0, 14, 14)
    model, optimizer, loader = accelerator.prepare(
        model,
        torch.optim.SGD(model.parameters(), lr=1e-3),
        torch.utils.data.DataLoader(sequences, shuffle=True),
    )
    before, losses, gathered = block_sums(model), [], []
    for tokens in loader:
        with accelerator.accumulate(model):
            loss = model(input_ids=tokens, labels=tokens).loss
            accelerator.backward(loss)
            optimizer.step()
            optimizer.zero_grad()
        losses.append(loss.item())
        gathered.append(accelerator.gather(loss.detach()))
    return {"losses": losses, "before": before, "after": block_sums(model), "gathered": gathered}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="+", choices=CASES, metavar="CASE", help="\n".join(CASES))
    options = parser.parse_args()

    for name in options.cases:
        # Hugging Face's libraries choose a back end and make the group themselves.
        if name not in ("trainer", "accelerate") and not dist.is_initialized():
            dist.init_process_group("gloo")
        (options.folder / name).mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        numbers = CASES[name](options.folder / name)
        backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
        torch.save((backend, numbers), options.folder / f"{name}.{dist.get_rank()}.pt")
        # No rank may fail in the next case, and so end the job, before all have saved this one.
        dist.barrier()
        print(f"{name} finished on {backend}:", *(f"{loss:.6f}" for loss in numbers["losses"]), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
