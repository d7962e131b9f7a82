"""The back end of torch.distributed on GPUs, against one process on the CPU."""

import contextlib

import torch
import torch.distributed as dist
from collective_cases import of_all, own, values_of
from step_cases import batch, loss_of, network, plain_step
from torch.distributed.device_mesh import DeviceMesh
from torch.nn.parallel import DistributedDataParallel

import gpu
from gpu import DEVICE, assert_close


@contextlib.contextmanager
def default_group():
    if not hasattr(dist, "all_gather_single"):
        raise gpu.NotHere("this PyTorch takes no Backend class from Python")
    with torch.cuda.device(DEVICE):
        dist.init_process_group("roundel", device_id=DEVICE)
        yield dist.get_rank(), dist.get_world_size()
        dist.destroy_process_group()


def case_collectives_of_the_back_end():
    with default_group() as (rank, size):
        for is_async in (False, True):
            total, outputs = own().t(), [torch.empty_like(own()) for _ in range(size)]
            works = [
                dist.all_reduce(total, async_op=is_async),
                dist.all_gather(outputs, own(), async_op=is_async),
            ]
            with gpu.on_stream(torch.cuda.Stream(DEVICE) if is_async else torch.cuda.current_stream()):
                for work in filter(None, works):
                    work.wait()
                assert_close([total, outputs], [sum(of_all()).t(), of_all()])
        bits = gpu.tensor([1 << rank])
        dist.all_reduce(bits, dist.ReduceOp.BOR)
        assert bits.item() == (1 << size) - 1
        share = torch.empty_like(own())
        dist.scatter(share, outputs[::-1] if rank == 1 else None, src=1)
        assert_close(share, values_of(size - 1 - rank))
        dist.barrier()


def case_a_posted_receive_holds_up_no_collective():
    with default_group() as (rank, size):
        got, total = torch.empty_like(own()), own()
        posted = dist.irecv(got, (rank - 1) % size)
        dist.all_reduce(total)
        assert_close(total, sum(of_all()))
        dist.send(own(), (rank + 1) % size)
        posted.wait()
        assert_close(got, values_of((rank - 1) % size))


def case_the_back_end_never_waits_for_the_gpu():
    with default_group() as (rank, size):
        tensor, got = own(), own()

        def communicate():
            dist.all_reduce(tensor)
            dist.all_reduce(tensor, async_op=True).get_future().wait()
            ring = [
                dist.P2POp(dist.isend, tensor, (rank + 1) % size),
                dist.P2POp(dist.irecv, got, (rank - 1) % size),
            ]
            for work in dist.batch_isend_irecv(ring):
                work.wait()

        communicate()  # NCCL connects.
        with gpu.never_waited_for():
            communicate()
        assert_close(got, sum(of_all()) * size**3)


def case_a_future_does_not_hold_up_the_stream_that_submitted():
    with default_group() as (rank, _):
        tensor, aside = own(), torch.cuda.Stream(DEVICE)
        dist.all_reduce(own())
        torch.cuda.current_stream().synchronize()
        # The others' kernels cannot end while rank 0's GPU is held up.
        with gpu.never_waited_for() if rank == 0 else contextlib.nullcontext():
            if rank != 0:
                gpu.hvd.barrier()
            future = dist.all_reduce(tensor, async_op=True).get_future()
            with gpu.on_stream(aside):
                future.wait()
            if rank != 0:
                torch.cuda.current_stream().synchronize()
                gpu.hvd.barrier()
        with gpu.on_stream(aside):
            assert_close(tensor, sum(of_all()))


def train_beside_one_process(wrap):
    with default_group() as (rank, _):
        alone, model = network(), wrap(network().to(DEVICE))
        for each, its_rank in ((alone, None), (model, rank)):
            optimizer = torch.optim.SGD(each.parameters(), 0.1, momentum=0.9, foreach=False)
            for number in range(3):
                plain_step(each, optimizer, number, its_rank)
        with torch.no_grad():
            assert_close(loss_of(model, batch(9, 0)), loss_of(alone, batch(9, 0).cpu()), atol=1e-9, rtol=0)
            weights = [getattr(each, "full_tensor", each.detach)() for each in model.parameters()]
        return weights, list(alone.parameters())


def case_ddp():
    assert_close(*train_beside_one_process(DistributedDataParallel), atol=1e-9, rtol=0)


def case_fsdp2():
    def shard(model):
        from torch.distributed.fsdp import fully_shard

        mesh = DeviceMesh.from_group(dist.group.WORLD, "cuda")
        for module in (model[0], model[2], model):
            fully_shard(module, mesh=mesh)
        return model

    assert_close(*train_beside_one_process(shard), atol=1e-9, rtol=0)
