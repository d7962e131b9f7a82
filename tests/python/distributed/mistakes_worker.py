"""Programs that must work or get a clear error, one after another. Each is a function below."""

import contextlib
import io
import os
import sys
import tempfile

import faults
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.nn.parallel import DistributedDataParallel

import roundel.distributed as rd
import roundel.torch as hvd
from roundel.common import session
from roundel.distributed import elastic_function

torch.set_num_threads(1)
CASES = {"pair": [], "alone": []}


def case(where, error=None, match=None, **options):
    def add(function):
        CASES[where].append((function, error, match, options))

    return add


def linear(seed=0, outputs=2):
    torch.manual_seed(seed)
    return nn.Linear(2, outputs)


def mesh():
    return dist.init_device_mesh("cpu", (dist.get_world_size(),))


@case("pair", ValueError, r"'model/bias' differs between ranks 0 and 1 at the start.*rd\.PerRank")
def unequal_models():
    rd.State(model=linear(dist.get_rank()))


@case("pair", ValueError, r"'model/bias' is float32\[1\] on rank 0, but float32\[2\] on rank 1.*rd\.PerRank")
def pipeline_stages():
    rd.State(model=linear(outputs=dist.get_rank() + 1))


@case("pair", ValueError, r"'model/weight' differs between ranks 0 and 1 after the first commit")
def forgotten_ddp():
    model = linear()
    state = rd.State(model=model)
    model(torch.full((2,), float(dist.get_rank()))).sum().backward()
    with state.update():
        torch.optim.SGD(model.parameters(), lr=1).step()


@case("pair")
def stages_per_rank_and_values_from_rank_0():
    rank = dist.get_rank()
    state = rd.State(model=rd.PerRank(linear(rank, rank + 1)), name={"of": rank, "with": torch.ones(2)})
    state.commit()
    assert faults.bits(state.model) == faults.bits(linear(rank, rank + 1))
    assert (state.name["of"], state.name["with"].tolist(), state.is_resumed) == (0, [1, 1], False)


@case("pair", ValueError, r"ZeroRedundancyOptimizer.*rd\.PerRank\(optimizer\.optim\)")
def zero_redundancy():
    rd.State(optimizer=ZeroRedundancyOptimizer(linear().parameters(), torch.optim.Adam))


@case("pair", ValueError, r"'sums/' has the placement Partial")
def partial():
    rd.State(sums=DTensor.from_local(torch.ones(2), mesh(), [Partial()]))


@case("pair", ValueError, r"'rows/'.*_StridedShard gives this rank several blocks")
def strided():
    rd.State(rows=DTensor.from_local(torch.ones(2), mesh(), [_StridedShard(0, split_factor=2)]))


@case("pair", ValueError, r"has the shape \[[13]\], but its placements .* give \[2\]")
def cut_by_hand():
    local = torch.ones(1 + 2 * dist.get_rank())
    rd.State(rows=DTensor.from_local(local, mesh(), [Shard(0)], shape=(4,), stride=(1,)))


def collective_in_update():
    with rd.State().update():
        dist.all_reduce(torch.ones(1))


case("pair", ValueError, "no collective.* within an update")(collective_in_update)
case("pair", RuntimeError, r"a collective has run inside `with state.update", backend="gloo")(
    collective_in_update
)


@case("pair")
def no_state_and_its_own_clean_up():
    dist.barrier()
    dist.destroy_process_group()


@case("alone", RuntimeError, "leave out init_process_group")
def own_default_group():
    dist.init_process_group("gloo")


@case("alone", RuntimeError, r"has one rd\.State")
def two_states():
    rd.State(a=1)
    rd.State(b=1)


@case("alone", RuntimeError, "has called another")
def nested():
    rd.elastic(print)()


@case("alone", AttributeError, "no commit would hold 'stpe'")
def misspelt_attribute():
    rd.State(step=0).stpe = 1


@case("alone", ValueError, "own use for the name 'update'")
def reserved_name():
    rd.State(update=0)


@case("alone", ValueError, "'models' is a list with a Linear in it")
def list_of_models():
    rd.State(models=[linear()])


@case("alone", ValueError, "'file' cannot be pickled")
def unpicklable():
    rd.State(file=(each for each in ()))


@case("alone", RuntimeError, "leave out the commit inside it")
def commit_in_update():
    state = rd.State()
    with state.update():
        state.commit()


@case("alone", ZeroDivisionError)
def swallowed_error_in_update():
    state = rd.State(step=0)
    with contextlib.suppress(ZeroDivisionError), state.update():
        state.step = 1 // 0


@case("alone")
def scheduler_after_the_block():
    scheduler = torch.optim.lr_scheduler.StepLR(torch.optim.SGD(linear().parameters()), 1)
    state = rd.State(scheduler=scheduler)
    with contextlib.redirect_stderr(io.StringIO()) as errors:
        for _ in range(6):
            with state.update():
                scheduler.optimizer.step()
            scheduler.step()
    assert errors.getvalue().count("a scheduler steps after") == 1


def saved_by(function, **options):
    """Runs it as a job of its own that has a checkpoint folder."""
    try:
        return rd.elastic(**options)(function)()
    finally:
        hvd.shutdown()
        elastic_function._finished_functions = 0


@contextlib.contextmanager
def checkpoints():
    with tempfile.TemporaryDirectory(dir=".") as os.environ["ROUNDEL_CHECKPOINT_DIR"]:
        yield os.environ["ROUNDEL_CHECKPOINT_DIR"]
    del os.environ["ROUNDEL_CHECKPOINT_DIR"]


def check_resuming():
    def odd_state(seed):
        torch.manual_seed(seed)
        inner = torch.compile(DistributedDataParallel(nn.Linear(2, 3).bfloat16()), backend="eager")
        model = torch.compile(nn.Sequential(inner), backend="eager")
        optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
        zero = torch.zeros(2)
        generator = torch.Generator().manual_seed(seed)
        odd = {
            "complex": torch.randn(2, 2, dtype=torch.complex64).conj(),
            "gaps": torch.randn(4, 4)[::2, ::2],
            "transposed": torch.randn(2, 3).t() if seed else torch.randn(3, 2),
            "sparse": torch.randn(2).to_sparse(),
            "empty": torch.ones(0, 2),
        }
        state = rd.State(model=model, optimizer=optimizer, a=zero, b=zero, generator=generator, odd=odd)
        if not state.is_resumed:
            with state.update():
                optimizer.state[next(model.parameters())]["momentum_buffer"] = torch.randn(3, 2)
                state.b = state.a + 1
                state.odd["late"] = torch.randn(2, 1, 3).permute(2, 0, 1)
        dense = {name: each.to_dense().resolve_conj() for name, each in state.odd.items()}
        return faults.bits([model, optimizer, state.a, state.b, generator.get_state(), dense])

    with checkpoints() as folder:
        assert saved_by(lambda: odd_state(1)) == saved_by(lambda: odd_state(0))
        assert list(hvd.load(folder)["model"]) == ["0.weight", "0.bias"]

    with checkpoints():
        saved_by(lambda: rd.State(model=linear(), step=0).commit())
        for attributes, match in [
            ({"model": linear(), "epoch": 0}, "Only saved: step. Only in the program: epoch"),
            ({"model": linear(), "step": rd.PerRank(0)}, r"Only in the program: step \(per rank\)"),
            ({"model": linear(outputs=3), "step": 0}, r"'model/weight' as float32\[2, 2\], but .*\[3, 2\]"),
            (
                {"model": nn.Sequential(linear()), "step": 0},
                r"(?s)does not fit the attribute 'model'.*0.weight",
            ),
        ]:
            with pytest.raises(ValueError, match=match):
                saved_by(lambda: rd.State(**attributes))  # noqa: B023


def check_writes_outside_updates():
    """The last checkpoint comes from the live tensors, so it shows a write that went unnoticed."""
    writes = {
        "fused step": lambda model, optimizer: optimizer.step(),
        "version": lambda model, _: model.weight.detach()[0, 0].add_(1),
        "data": lambda model, _: model.bias.data.add_(1),
    }

    def train(write, updates_after):
        model = linear(outputs=100)
        optimizer = torch.optim.SGD(model.parameters(), lr=1, fused=True)
        state = rd.State(model=model, optimizer=optimizer, step=0)
        model(torch.ones(2)).sum().backward()
        commits = {}
        for _ in range(1 + updates_after):
            with state.update():
                state.step += 1
            assert session.state.is_in_place() == (state.step == 1)
            commits[state.step] = faults.bits(model)
            write(model, optimizer)
        return {0: faults.bits(linear(outputs=100))} | commits

    for name, write in writes.items():
        for updates_after in (0, 1):
            with checkpoints() as folder:
                commits = saved_by(lambda: train(write, updates_after))  # noqa: B023
                saved = hvd.load(folder)
                assert saved["step"] == 1 + updates_after or (name != "fused step" and not updates_after), (
                    name
                )
                assert faults.bits(saved["model"]) == commits[saved["step"]], name


for function, error, match, options in CASES[sys.argv[1]]:
    print(function.__name__)
    with pytest.raises(error, match=match) if error else contextlib.nullcontext():
        rd.elastic(**options)(function)()
    if sys.argv[1] == "pair":
        # No rank may leave while another has yet to get its own error.
        with contextlib.suppress(hvd.HorovodInternalError):
            hvd.barrier()
    hvd.shutdown()
if sys.argv[1] == "alone":
    elastic_function._finished_functions = 0
    with pytest.raises(RuntimeError, match="inside a function that has the decorator"):
        rd.State()
    with pytest.raises(TypeError, match="backend='gloo'"):
        rd.elastic("gloo")
    with pytest.raises(ValueError, match="not 'mpi'"):
        rd.elastic(backend="mpi")
    with pytest.raises(RuntimeError, match="belongs to an earlier call"):
        saved_by(rd.State).commit()
    check_resuming()
    check_writes_outside_updates()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    with pytest.raises(RuntimeError, match="leave out init_process_group"):
        saved_by(print)
print("done")
