"""The back end of torch.distributed, where PyTorch's own suite does not look. Older PyTorch runs it too."""

import gc
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

IS_OLD = torch.__version__ < "2.16"
needs_backend_class = pytest.mark.skipif(IS_OLD, reason="this PyTorch takes no Backend class from Python")
gather_into = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
scatter_sum = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


@pytest.fixture(autouse=True)
def _default_group():
    dist.init_process_group("roundel")
    yield
    dist.destroy_process_group()


def values_of(rank, dtype=torch.float32):
    return (torch.arange(6).view(2, 3) + rank).to(dtype)


def own(dtype=torch.float32):
    return values_of(dist.get_rank(), dtype)


def of_all(dtype=torch.float32):
    return [values_of(rank, dtype) for rank in range(dist.get_world_size())]


def finish(work):
    if work is not None:
        work.wait()


def unaligned(tensor):
    raw = bytearray(1) + tensor.numpy().tobytes()
    return torch.frombuffer(raw, dtype=tensor.dtype, offset=1).view(tensor.shape)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("arrange", [lambda x: x.t().contiguous().t(), unaligned, torch.nn.Parameter])
def test_any_layout_is_reduced_in_place(arrange, is_async):
    tensor = arrange(own())
    finish(dist.all_reduce(tensor, async_op=is_async))
    assert torch.equal(tensor, sum(of_all()))


def test_every_operator():
    every = torch.stack(of_all(torch.int64))
    folded = dict.fromkeys(("and", "or", "xor"), every[0])
    for each in every[1:]:
        folded = {name: getattr(torch, f"bitwise_{name}")(value, each) for name, value in folded.items()}
    wanted = {"PRODUCT": every.prod(0), "MIN": every[0], "MAX": every[-1]}
    for name, result in (wanted | {f"B{name.upper()}": value for name, value in folded.items()}).items():
        tensor = own(torch.int64)
        dist.all_reduce(tensor, getattr(dist.ReduceOp, name))
        assert torch.equal(tensor, result), name
    for op, factor in ((dist.ReduceOp.AVG, 1 / len(every)), (dist._make_nccl_premul_sum(0.5), 0.5)):
        tensor = own()
        dist.all_reduce(tensor, op)
        torch.testing.assert_close(tensor, sum(of_all()) * factor)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2fnuz, torch.complex64, torch.bool])
def test_any_type_is_gathered(dtype):
    whole = torch.empty(dist.get_world_size() * 2, 3, dtype=dtype)
    gather_into(whole, own(dtype))
    assert torch.equal(whole.view(torch.uint8), torch.cat([each.view(torch.uint8) for each in of_all(dtype)]))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2fnuz])
def test_float8_is_not_reduced(dtype):
    with pytest.raises(ValueError, match="reduced; convert it"):
        dist.all_reduce(own(dtype))


def test_lists_of_uneven_tensors():
    rank, size = dist.get_rank(), dist.get_world_size()
    outputs = [torch.zeros(each + 1) for each in range(size)]
    dist.all_gather(outputs, torch.full([rank + 1], rank + 1.0))
    assert [each.tolist() for each in outputs] == [[each + 1] * (each + 1) for each in range(size)]
    share = torch.zeros(rank + 1)
    dist.reduce_scatter(share, outputs)
    assert share.tolist() == [(rank + 1) * size] * (rank + 1)


def test_a_shard_is_gathered_and_reduced_where_it_lies():
    rank, size = dist.get_rank(), dist.get_world_size()
    whole = torch.zeros(size, 50_000)
    whole[rank] = rank + 1
    gather_into(whole.view(-1), whole[rank])
    assert whole[:, -1].tolist() == list(range(1, size + 1))
    scatter_sum(whole[rank], whole.view(-1))
    assert whole[rank].unique().tolist() == [(rank + 1) * size]


def test_a_shard_may_lie_in_another_ranks_place():
    size = dist.get_world_size()
    whole = torch.arange(size * 2.0)
    scatter_sum(whole[:2], whole)
    gather_into(whole, whole[:2])
    assert torch.equal(whole, torch.arange(size * 2.0) * size)


def test_copies_keep_the_order_of_the_collectives():
    rank, size = dist.get_rank(), dist.get_world_size()
    outputs, tensor, share = [torch.zeros(2) for _ in range(size)], torch.ones(2), torch.zeros(2)
    works = [dist.all_gather(outputs, torch.ones(2), async_op=True)]
    dist.all_reduce(outputs[0])
    works.append(dist.all_reduce(tensor, async_op=True))
    dist.reduce_scatter(share, [tensor] * size)
    swapped = torch.full([size], rank)
    works.append(dist.all_reduce(swapped, async_op=True))
    dist.all_to_all_single(swapped, swapped)
    for work in works:
        work.wait()
    assert (outputs[0][0], share[0]) == (size, size * size)
    assert swapped.tolist() == [sum(range(size))] * size


def test_a_hook_whose_callbacks_communicate_keeps_the_replicas_equal():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(4)))
    model = DistributedDataParallel(layers, bucket_cap_mb=0.01)
    model.register_comm_hook(
        powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    torch.manual_seed(dist.get_rank())
    for _ in range(60):
        optimizer.zero_grad()
        model(torch.randn(8, 64)).square().mean().backward()
        optimizer.step()
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    roots = weights.clone()
    dist.broadcast(roots, 0)
    assert torch.equal(weights, roots)


def test_a_mismatch_shows_both_sides_and_the_group_goes_on():
    with pytest.raises(
        RuntimeError, match=r"(?s)group 'default_pg'.*rank 0: allreduce \(sum\) of float32 \[1\].*\[2\]"
    ):
        dist.all_reduce(torch.zeros(1 if dist.get_rank() == 0 else 2))
    work = dist.barrier(async_op=True) if dist.get_rank() == 0 else dist.broadcast(own(), 1, async_op=True)
    with pytest.raises(RuntimeError, match=r"(?s)rank 0: barrier.*broadcast of float32 \[6\] from rank 1"):
        work.get_future().wait()
    tensor = own()
    dist.all_reduce(tensor)
    assert torch.equal(tensor, sum(of_all()))


def test_a_failure_that_nobody_waits_for_is_printed(capfd):
    dist.all_reduce(torch.zeros(dist.get_rank() + 1), async_op=True)
    for _ in range(2):
        dist.barrier()
    assert "nobody waited for it: ranks disagree about the shape" in capfd.readouterr().err


def test_work_that_nobody_waits_for_is_done_by_the_next_barrier_and_freed():
    outputs = [torch.zeros(2, 3) for _ in of_all()]
    tensor = own()
    alive = weakref.ref(tensor)
    dist.all_gather(outputs, tensor, async_op=True)
    del tensor
    for _ in range(2):
        dist.barrier()
    gc.collect()
    assert torch.equal(torch.stack(outputs), torch.stack(of_all()))
    assert alive() is None


def test_a_wait_with_a_timeout_leaves_the_operation_under_way():
    other = dist.new_group()
    tensor = own()
    if dist.get_rank() != 0:
        dist.barrier(other)
    work = dist.all_reduce(tensor, async_op=True)
    if dist.get_rank() == 0:
        with pytest.raises(RuntimeError, match=r"timed out after 0\.05 s"):
            work.wait(timedelta(milliseconds=50))
        assert not work.is_completed()
        dist.barrier(other)
    work.wait()
    assert work.is_completed()
    assert torch.equal(tensor, sum(of_all()))


def test_a_futures_callback_may_wait_for_another_future():
    def again(future):
        [tensor] = future.value()
        return dist.all_reduce(tensor, async_op=True).get_future().wait()[0]

    other = dist.new_group()
    if dist.get_rank() != 0:
        dist.barrier(other)
    future = dist.all_reduce(own(), async_op=True).get_future().then(again)
    if dist.get_rank() == 0:
        dist.barrier(other)
    assert torch.equal(future.wait(), sum(of_all()) * dist.get_world_size())


def test_a_ring_of_sends_and_a_receive_from_any_rank():
    rank, size = dist.get_rank(), dist.get_world_size()
    got = torch.zeros(3, 2).t()
    ring = [dist.P2POp(dist.irecv, got, (rank - 1) % size), dist.P2POp(dist.isend, own(), (rank + 1) % size)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert torch.equal(got, values_of((rank - 1) % size))
    if rank == size - 1:
        dist.send(own(), 0, tag=5)
    elif rank == 0:
        assert dist.recv(got, tag=5) == size - 1


def test_objects():
    gathered = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, "x" * dist.get_rank())
    assert list(map(len, gathered)) == list(range(len(gathered)))
    share = [None]
    dist.scatter_object_list(share, gathered, src=1)
    assert share == ["x" * dist.get_rank()]


@needs_backend_class
@pytest.mark.parametrize("way", ["new_group", "split_group"])
def test_a_group_in_its_own_order(way):
    ranks = list(reversed(range(dist.get_world_size())))
    group = (
        dist.new_group(ranks, sort_ranks=False)
        if way == "new_group"
        else dist.split_group(split_ranks=[ranks])
    )
    outputs = [torch.zeros(2, 3) for _ in ranks]
    dist.all_gather(outputs, own(), group)
    assert torch.equal(torch.stack(outputs), torch.stack(of_all()[::-1]))
    tensor = own()
    dist.broadcast(tensor, group=group, group_src=0)
    assert torch.equal(tensor, of_all()[-1])


@needs_backend_class
def test_a_rank_that_was_late_for_a_monitored_barrier_is_told_and_the_group_goes_on():
    other = dist.new_group()
    if dist.get_rank() == 1:
        dist.barrier(other)
    with pytest.raises(RuntimeError, match=r"Rank 1 failed to pass|rank 1 did not get there in time"):
        dist.monitored_barrier(timeout=timedelta(seconds=1))
    if dist.get_rank() != 1:
        dist.barrier(other)
    dist.monitored_barrier(timeout=timedelta(seconds=60))


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2)).double()


def shard(model):
    from torch.distributed._composable.fsdp import fully_shard

    fully_shard(model, mesh=dist.device_mesh.init_device_mesh("cpu", (dist.get_world_size(),)))
    return model


@pytest.mark.parametrize("wrap", [DistributedDataParallel, shard])
def test_training_equals_one_process(wrap):
    if wrap is shard and torch.__version__ < "2.6":
        pytest.skip("this PyTorch has no FSDP2 on the CPU")
    plain, wrapped = make_model(), wrap(make_model())
    for model, batch in ((plain, torch.cat(of_all())), (wrapped, own())):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(batch.double() / 5).square().mean().backward()
            optimizer.step()
    for got, wanted in zip(wrapped.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(got.full_tensor() if wrap is shard else got, wanted)


def test_work_that_only_pytorchs_own_code_holds_can_be_waited_for():
    tensors = [torch.full([300], dist.get_rank(), dtype=dtype) for dtype in (torch.int8, torch.float32) * 200]
    dist._broadcast_coalesced(dist.group.WORLD, tensors, 1, 1)
    assert all(tensor[0] == 1 for tensor in tensors)


def test_ddp_raises_a_mismatch_from_backward():
    model = DistributedDataParallel(make_model())
    loss = model(own(torch.float64)).sum()
    with pytest.raises(RuntimeError, match="ranks disagree about the kind"):
        dist.barrier() if dist.get_rank() == 0 else loss.backward()
