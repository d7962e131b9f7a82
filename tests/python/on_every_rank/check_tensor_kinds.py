"""Whatever PyTorch takes for a tensor is sent, or refused by its name."""

import horovod.torch as hvd
import numpy as np
import pytest
import torch
import torch.distributed as dist
from horovod.torch.elastic import TorchState
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.testing._internal.two_tensor import TwoTensor

import roundel.numpy as rnp

needs_fsdp = pytest.mark.skipif(
    torch.__version__ < "2.16", reason="older ones have no full back end for FSDP"
)


class Tagged(torch.Tensor):
    def new_empty(self, *args):
        """For copy.deepcopy."""
        return super().new_empty(*args).as_subclass(Tagged)


def unaligned(values):
    return torch.frombuffer(bytearray(values.nbytes + 1), dtype=values.dtype, offset=1).copy_(values)


KINDS = {
    "unaligned": unaligned,
    "complex": lambda values: values * (1 + 2j),
    "conjugate": lambda values: (values.double() * (1 + 2j)).conj(),
    "transposed complex": lambda values: (values * 1j).view(2, 2).T,
    "float8": lambda values: values.to(torch.float8_e4m3fn),
    "rare float8": lambda values: values.to(torch.float8_e5m2fnuz),
    "uint16": lambda values: values.to(torch.uint16),
    "subclass": lambda values: values.as_subclass(Tagged),
}


def of_rank(kind, rank):
    return KINDS[kind](torch.arange(4.0) + rank)


def plain(tensor):
    return tensor.as_subclass(torch.Tensor).to(torch.complex128).tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_broadcast_in_place(kind):
    tensor = of_rank(kind, hvd.rank())
    hvd.broadcast_parameters({"weight": tensor}, 1)
    assert plain(tensor) == plain(of_rank(kind, 1))


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_synced_and_rolled_back(kind):
    model = nn.Module()
    model.register_buffer("weight", of_rank(kind, hvd.rank()))
    state = TorchState(model)
    state.sync()
    assert plain(model.weight) == plain(of_rank(kind, 0))
    state.commit()
    model.weight.copy_(of_rank(kind, 4))
    state.restore()
    assert plain(model.weight) == plain(of_rank(kind, 0))


@pytest.mark.parametrize("kind", ["unaligned", "complex", "conjugate", "transposed complex", "subclass"])
def test_it_is_summed_and_gathered(kind):
    everyones = torch.stack([of_rank(kind, rank) for rank in range(hvd.size())])
    tensor = of_rank(kind, hvd.rank())
    assert plain(hvd.allgather(tensor[None])) == plain(everyones)
    hvd.allreduce_(tensor, op=hvd.Sum)
    assert plain(tensor) == plain(everyones.sum(0))


@pytest.mark.parametrize("kind", ["unaligned", "complex", "subclass"])
def test_it_is_trained(kind):
    weight, alone = (nn.Parameter(of_rank(kind, 1)) for _ in range(2))
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam([weight], 0.1, eps=1))
    reference = torch.optim.Adam([alone], 0.1, eps=1)
    for _ in range(9):
        for each, stepper, target in ((weight, optimizer, hvd.rank()), (alone, reference, None)):
            stepper.zero_grad()
            (each - ((hvd.size() - 1) / 2 if target is None else target)).abs().square().sum().backward()
            stepper.step()
        hvd.broadcast_optimizer_state(optimizer, 1)
    assert np.allclose(plain(weight), plain(alone), atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.ones(2).to(torch.float8_e5m2fnuz), "float8_e5m2fnuz"),
        (lambda: torch.ones(2, device="meta"), "on meta"),
        (lambda: torch.ones(2).to_sparse(), "sparse_coo.*sparse_allreduce_async"),
        (lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]), "nested"),
        (lambda: TwoTensor(torch.ones(2), torch.ones(2)), "TwoTensor"),
    ],
)
def test_what_cannot_be_summed_is_refused_by_its_name(make, words):
    with pytest.raises(ValueError, match=f"the bias.*{words}"):
        hvd.allreduce(make(), name="the bias")
    assert hvd.allreduce(torch.tensor(1), op=hvd.Sum) == hvd.size()


def test_float8_is_gathered_but_not_summed():
    everyones = [plain(of_rank("float8", rank)) for rank in range(hvd.size())]
    assert plain(hvd.allgather(of_rank("float8", hvd.rank())[None])) == everyones
    with pytest.raises(ValueError, match="float8_e4m3fn is too narrow to be reduced"):
        hvd.allreduce(of_rank("float8", 0))


def test_a_state_refuses_a_subclass_that_pytorch_cannot_copy():
    with pytest.raises(RuntimeError, match=r"attribute 'mask' cannot be copied.*new_empty"):
        TorchState(mask=torch.ones(2).as_subclass(type("Bare", (torch.Tensor,), {})))


def test_unaligned_and_complex_arrays():
    array = np.frombuffer(bytearray(33), np.complex128, offset=1)
    array[:] = 1 + 1j * hvd.rank()
    assert rnp.allreduce(array).tolist() == [1 + 0.5j * (hvd.size() - 1)] * 2


@pytest.fixture
def mesh():
    dist.init_process_group("roundel")
    yield init_device_mesh("cpu", (hvd.size(),))
    dist.destroy_process_group()


def attempts_on(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    return [
        lambda: hvd.broadcast_parameters(model.named_parameters(), 0),
        lambda: hvd.broadcast_optimizer_state(optimizer, 0),
        lambda: hvd.DistributedOptimizer(optimizer),
        lambda: hvd.DistributedOptimizer(optimizer, op=hvd.Adasum),
        lambda: TorchState(model),
    ]


@needs_fsdp
def test_no_shard_of_fsdp2_is_overwritten(mesh):
    torch.manual_seed(0)
    model = nn.Linear(2, 6, bias=False)
    whole = model.weight.detach().clone()
    fsdp.fully_shard(model, mesh=mesh)
    for attempt in (
        *attempts_on(model),
        lambda: hvd.broadcast_parameters(model.state_dict(), 0),
        lambda: hvd.broadcast_object(model.state_dict(), hvd.rank()),
        lambda: TorchState(weights=model.state_dict()).sync(),
    ):
        with pytest.raises(ValueError, match="one rank's shard of a DTensor"):
            attempt()
    with pytest.raises(ValueError, match=r"DTensor.*to_local\(\)"):
        hvd.broadcast_(model.weight.detach(), 0)
    assert torch.equal(model.weight.full_tensor(), whole)


@needs_fsdp
@pytest.mark.usefixtures("mesh")
@pytest.mark.parametrize("use_orig_params", [False, True])
def test_the_shards_of_the_first_fsdp_are_refused(use_orig_params):
    terms = {"device_id": torch.device("cpu"), "use_orig_params": use_orig_params}
    for attempt in attempts_on(fsdp.FullyShardedDataParallel(nn.Linear(4, 4), **terms)):
        with pytest.raises(ValueError, match="one rank's shard"):
            attempt()
