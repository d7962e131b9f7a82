"""The collectives on PyTorch's GPU tensors."""

import os

import stand_in
import torch

import gpu
import roundel.torch as hvd
from gpu import DEVICE, assert_close


def values_of(rank, dtype=torch.float32, rows=4):
    return (torch.arange(rows * 3).view(rows, 3) % 7 + 2 * rank).to(dtype)


def of_all(**options):
    return [values_of(rank, **options) for rank in range(hvd.size())]


def own(**options):
    return values_of(hvd.rank(), **options).to(DEVICE)


def case_allreduce():
    for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.int16, torch.int64):
        every = torch.stack(of_all(dtype=dtype))
        total = every.sum(0).to(dtype)
        for op, wanted in ((hvd.Sum, total), (hvd.Average, total / hvd.size()), (hvd.Max, every[-1])):
            result = hvd.allreduce(own(dtype=dtype), op=op)
            assert result.device == DEVICE
            assert_close(result, wanted.to(dtype))
    assert_close(hvd.allreduce_(own().t(), op=hvd.Sum, prescale_factor=2), 2 * sum(of_all()).t())
    assert_close(hvd.allreduce(own(), op=hvd.Sum, compression=hvd.Compression.fp16), sum(of_all()))
    mixed = hvd.grouped_allreduce([own(), values_of(hvd.rank()), own(rows=0)], op=hvd.Min)
    assert_close(mixed, [values_of(0), values_of(0), values_of(0, rows=0)])


def case_allgather_broadcast_alltoall_and_reducescatter():
    rank, size = hvd.rank(), hvd.size()
    uneven = torch.cat([values_of(each, rows=each + 1) for each in range(size)])
    assert_close(hvd.allgather(own(rows=rank + 1)), uneven)
    assert_close(hvd.synchronize(hvd.grouped_allgather_async([own(rows=rank + 1)] * 2)), [uneven] * 2)
    assert_close([hvd.broadcast(own(), 1), hvd.broadcast_(own().t(), 0)], [values_of(1), values_of(0).t()])
    output, received = hvd.alltoall(own(), [1, 3])
    assert_close(output, torch.cat([each.split([1, 3])[rank] for each in of_all()]))
    assert received.tolist() == [[1, 3][rank]] * size
    for rows, dtype in ((4, torch.float32), (5, torch.float32), (4, torch.float16)):
        mean = sum(of_all(rows=rows, dtype=dtype)) / size
        assert_close(hvd.reducescatter(own(rows=rows, dtype=dtype)), mean.tensor_split(size)[rank])


def case_gradients_of_collectives():
    def gradient_on(device):
        source = values_of(hvd.rank()).to(device).requires_grad_()
        swapped = hvd.alltoall(hvd.allgather(hvd.allreduce(source) * source))
        hvd.broadcast(hvd.reducescatter(swapped.square()), 0).square().sum().backward()
        return source.grad

    assert_close(gradient_on(DEVICE), gradient_on("cpu"))


def case_process_sets_and_join():
    last = hvd.add_process_set([1])
    if last.included():
        assert_close(hvd.allreduce(own(), process_set=last), values_of(1))
    hvd.remove_process_set(last)
    if hvd.rank() == 1:
        assert_close(hvd.allreduce(own()), values_of(1) / hvd.size())
    hvd.join()


def case_the_stream_that_waits_gets_the_result():
    side = torch.cuda.Stream(DEVICE)
    source = own()
    for start, wanted in (
        (lambda: hvd.allreduce_async(source, op=hvd.Sum), sum(of_all())),
        (lambda: hvd.allgather_async(source), torch.cat(of_all())),
        (lambda: hvd.broadcast_async_(source.t(), 0), values_of(0).t()),
    ):
        gpu.keep_busy(0.1)
        handle = start()
        with gpu.on_stream(side):
            assert_close(hvd.synchronize(handle), wanted)


def case_an_operation_waits_for_a_side_stream_and_allocates_on_it():
    side = torch.cuda.Stream(DEVICE)
    with gpu.on_stream(side):
        source = own()
        gpu.keep_busy(0.1)
        handle = hvd.allgather_async(source.mul_(2))
    while not hvd.poll(handle):
        pass
    assert_close(hvd.synchronize(handle), 2 * torch.cat(of_all()))


def case_no_collective_blocks_the_host():
    if gpu.IS_ELASTIC:
        raise gpu.NotHere("in an elastic job, the program's own collectives wait for the GPU")
    source = own()

    def run_all():
        return [each(source) for each in (hvd.allreduce, hvd.allgather, hvd.alltoall, hvd.reducescatter)]

    run_all()
    with gpu.never_waited_for():
        results = run_all()
    assert_close(results[:2], [sum(of_all()) / hvd.size(), torch.cat(of_all())])


def case_a_full_gpu_is_pytorchs_error_on_the_rank_that_ran_out():
    if gpu.IS_ELASTIC:
        raise gpu.NotHere("it aborts the job")
    rows = torch.empty(64 << 20 if hvd.rank() == 0 else 0, dtype=torch.uint8, device=DEVICE)
    for gather in (hvd.allgather, lambda tensor: hvd.synchronize(hvd.allgather_async(tensor))):
        if hvd.rank() == 1:
            with torch.cuda.device(DEVICE):
                torch.cuda.empty_cache()
            torch.cuda.set_per_process_memory_fraction(1e-6, DEVICE)
        kind, words = ((hvd.HorovodInternalError, "rank 1"), (torch.OutOfMemoryError, "Tried to"))[hvd.rank()]
        with gpu.raises(kind, words):
            gather(rows)
        torch.cuda.set_per_process_memory_fraction(1.0, DEVICE)
        hvd.shutdown()
        hvd.init()


def case_so_is_a_lack_of_room_for_fusion_or_for_nccl():
    gpu.need_stand_in()
    if gpu.IS_ELASTIC:
        raise gpu.NotHere("it aborts the job")
    source = own()
    hvd.shutdown()
    # Or else rank 0 would be left waiting for good, and could not go on to other cases.
    os.environ["HOROVOD_ENABLE_ASYNC_COMPLETION"] = "0"
    hvd.init()
    with stand_in.only_free(DEVICE, 100 << 20), gpu.raises(torch.OutOfMemoryError, "128 MiB for fusion"):
        hvd.allreduce(source)
    kind, words = ((hvd.HorovodInternalError, "rank 1"), (torch.OutOfMemoryError, "NCCL's buffers"))[
        hvd.rank()
    ]
    with stand_in.only_free(DEVICE, (1000, 150)[hvd.rank()] << 20), gpu.raises(kind, words):
        hvd.allreduce(source)
    hvd.shutdown()
    del os.environ["HOROVOD_ENABLE_ASYNC_COMPLETION"]
    hvd.init()
