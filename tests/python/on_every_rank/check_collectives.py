import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import horovod.torch as hvd
import numpy as np
import pytest
import torch
from horovod.common.exceptions import HorovodInternalError

import roundel.numpy as rnp

NUMBERS = [
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
]


def of_rank(rank, shape=(3, 2), dtype=torch.float32):
    return torch.randint(1, 4, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def own(*args, **kwargs):
    return of_rank(hvd.rank(), *args, **kwargs)


def everyones(*args, **kwargs):
    return torch.stack([of_rank(rank, *args, **kwargs) for rank in range(hvd.size())])


def same(got, wanted):
    torch.testing.assert_close(got, wanted)


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2), (70_001,)])
def test_allreduce_in_every_form(dtype, shape):
    stacked = everyones(shape, torch.float64)
    wanted = {
        hvd.Sum: stacked.sum(0),
        hvd.Min: stacked.amin(0),
        hvd.Max: stacked.amax(0),
        hvd.Product: stacked.prod(0),
        hvd.Average: stacked.mean(0),
    }
    for op, result in wanted.items():
        tensor = own(shape, dtype)
        same(hvd.allreduce(tensor, op=op), result.to(dtype))
        same(hvd.synchronize(hvd.allreduce_async(tensor, op=op)), result.to(dtype))
        assert hvd.allreduce_(tensor, op=op) is tensor
        same(tensor, result.to(dtype))


def test_groups_scales_and_compression():
    tensors = [own(), own((5,), torch.int64)]
    wanted = [everyones().sum(0) * 6, everyones((5,), torch.int64).sum(0) * 6]
    terms = {"op": hvd.Sum, "prescale_factor": 2, "postscale_factor": 3}
    for compression in (hvd.Compression.none, hvd.Compression.fp16, hvd.Compression.bf16):
        same(hvd.grouped_allreduce(tensors, compression=compression, **terms), wanted)
    same(hvd.synchronize(hvd.grouped_allreduce_async(tensors, **terms)), wanted)
    hvd.synchronize(hvd.grouped_allreduce_async_(tensors, **terms))
    same(tensors, wanted)
    assert hvd.Compression.bf16.compress(own())[0].dtype == torch.bfloat16


def test_tensors_that_are_not_contiguous():
    whole = own((4, 6))
    before = whole.clone()
    hvd.synchronize(hvd.allreduce_async_(whole[:, ::2], op=hvd.Sum))
    same(whole[:, ::2], everyones((4, 6)).sum(0)[:, ::2])
    same(whole[:, 1::2], before[:, 1::2])
    # Rank 0's layout is another than the others'.
    image = own((2, 3, 4, 5)).to(
        memory_format=torch.channels_last if hvd.rank() == 0 else torch.contiguous_format
    )
    same(hvd.allreduce(image, op=hvd.Sum), everyones((2, 3, 4, 5)).sum(0))
    same(hvd.broadcast_(image, 1), of_rank(1, (2, 3, 4, 5)))


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int64])
def test_the_operations_that_move_rows(dtype):
    rank, size = hvd.rank(), hvd.size()
    same(hvd.allgather(own((rank, 2), dtype)), torch.cat([of_rank(r, (r, 2), dtype) for r in range(size)]))
    same(
        hvd.synchronize(hvd.grouped_allgather_async([own(dtype=dtype)]))[0],
        everyones(dtype=dtype).flatten(0, 1),
    )
    same(hvd.synchronize(hvd.broadcast_async(own(dtype=dtype), size - 1)), of_rank(size - 1, dtype=dtype))
    same(hvd.alltoall(own((size, 2), dtype)), everyones((size, 2), dtype)[:, rank])
    splits = torch.full((size,), rank, dtype=torch.int32)
    output, received = hvd.synchronize(hvd.alltoall_async(own((size * rank,), dtype), splits))
    same(received, torch.arange(size, dtype=torch.int32))
    same(output, torch.cat([of_rank(r, (size * r,), dtype)[r * rank : r * rank + r] for r in range(size)]))


def test_reducescatter():
    rows = hvd.size() + 1
    wanted = everyones((rows, 2)).mean(0).tensor_split(hvd.size())[hvd.rank()]
    same(hvd.reducescatter(own((rows, 2))), wanted)
    same(
        hvd.synchronize(hvd.grouped_reducescatter_async([own((rows, 2))], op=hvd.Sum))[0], wanted * hvd.size()
    )


def test_gradients_follow_horovods_rules():
    rank, size = hvd.rank(), hvd.size()
    mean = (size + 1) / 2

    def gradient(operation, shape):
        tensor = torch.ones(shape, requires_grad=True)
        output = operation(tensor)
        output.backward(torch.full_like(output, rank + 1))
        return tensor.grad.flatten().tolist()

    assert gradient(lambda t: hvd.allreduce(t, op=hvd.Sum, prescale_factor=2), 1) == [2 * size * mean]
    assert gradient(lambda t: hvd.grouped_allreduce([t, t])[1], 1) == [mean]
    assert gradient(hvd.allgather, rank + 1) == [mean] * (rank + 1)
    assert gradient(lambda t: hvd.broadcast(t, 1), 1) == [mean if rank == 1 else 0]
    assert gradient(lambda t: hvd.alltoall(t, [1] * size)[0], size + 1) == [*range(1, size + 1), 0]
    assert gradient(hvd.reducescatter, size) == [*range(1, size + 1)]
    assert gradient(lambda t: hvd.reducescatter(t, op=hvd.Sum), size) == [
        size * r for r in range(1, size + 1)
    ]


def test_sparse_allreduce():
    result = hvd.sparse_allreduce_async(own().to_sparse(1), "sparse", hvd.Average)()
    assert not result.is_coalesced()
    same(result.to_dense(), everyones().mean(0))


def test_names_match_in_any_order_and_from_threads():
    order = range(20) if hvd.rank() % 2 else reversed(range(20))
    handles = {n: hvd.allreduce_async(torch.tensor(n), name=f"n{n}", op=hvd.Sum) for n in order}
    assert [int(hvd.synchronize(handles[n])) for n in range(20)] == [n * hvd.size() for n in range(20)]
    assert hvd.poll(handles[0])
    assert hvd.synchronize(handles[0]) is None
    with ThreadPoolExecutor(4) as pool:
        lengths = pool.map(lambda n: len(hvd.allgather(torch.ones(n), name=f"t{n}")), range(4))
    assert list(lengths) == [n * hvd.size() for n in range(4)]


def test_a_wait_lets_other_threads_run():
    other = threading.Timer(0.05, lambda: hvd.allreduce(own(), name="second"))
    if hvd.rank() == 0:
        other.start()
        hvd.allreduce(own(), name="first")
        other.join()
    else:
        hvd.allreduce(own(), name="second")
        hvd.allreduce(own(), name="first")
    same(hvd.allreduce(own()), everyones().mean(0))


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: hvd.allreduce(torch.ones(hvd.rank() + 1)), HorovodInternalError, "disagree about the shape"),
        (lambda: hvd.broadcast(own(), hvd.rank()), HorovodInternalError, "disagree about the root"),
        (lambda: hvd.allgather(torch.tensor(1)), HorovodInternalError, "scalar"),
        (lambda: hvd.reducescatter(own(), op=hvd.Max), HorovodInternalError, "Average or op=Sum"),
        (lambda: hvd.allreduce(own(), average=True, op=hvd.Sum), ValueError, "exclude each other"),
        (lambda: hvd.allreduce([1]), ValueError, "not list"),
        (lambda: hvd.broadcast(own(), 99), ValueError, "99"),
        (lambda: hvd.alltoall(torch.ones(hvd.size() + 1)), ValueError, "splits"),
        (lambda: hvd.alltoall(own(), torch.ones(hvd.size())), ValueError, "whole number"),
        (lambda: hvd.alltoall(own(), [9] * hvd.size()), ValueError, "rows"),
        (lambda: hvd.allreduce(own(), process_set=hvd.ProcessSet([0])), ValueError, "not registered"),
        (lambda: hvd.broadcast_parameters(torch.nn.Linear(1, 1), 0), ValueError, "state_dict"),
        (hvd.mpi_threads_supported, ValueError, "no MPI"),
    ],
)
def test_a_mistake_has_horovods_type_and_leaves_the_job_usable(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
    assert hvd.allreduce(torch.tensor(1), op=hvd.Sum) == hvd.size()


def test_average_is_deprecated():
    with pytest.warns(DeprecationWarning, match="op="):
        same(hvd.allreduce(own(), False), everyones().sum(0))


def test_join():
    for step in range(hvd.rank()):
        assert hvd.allreduce(torch.tensor(1), op=hvd.Sum) == hvd.size() - 1 - step
    assert hvd.join() == hvd.size() - 1


def test_objects():
    offset = hvd.rank()
    assert hvd.broadcast_object((lambda: offset) if offset == 1 else "other", 1)() == 1
    assert hvd.allgather_object([offset] * offset) == [[rank] * rank for rank in range(hvd.size())]


def test_process_sets_and_life_cycle():
    size = hvd.size()
    assert hvd.is_homogeneous() == (size == 2)
    hvd.shutdown()
    with pytest.raises(ValueError, match="init"):
        hvd.rank()
    with pytest.raises(HorovodInternalError, match="init"):
        hvd.allreduce(torch.ones(1))
    with pytest.raises(ValueError, match="rank"):
        hvd.init(process_sets=[hvd.ProcessSet([size])])
    last = hvd.ProcessSet([size - 1])
    assert last.size() is last.rank() is None
    hvd.init(process_sets=[last])
    assert str(last) == f"ProcessSet(process_set_id=1, ranks=[{size - 1}], mpi_comm=None)"
    assert hvd.global_process_set.ranks == list(range(size))
    first = hvd.add_process_set([0])
    with pytest.raises(ValueError, match="set"):
        hvd.add_process_set([0])
    if first.included():
        same(hvd.allreduce(own(), op=hvd.Sum, process_set=first), own())
    else:
        with pytest.raises(ValueError, match="not in"):
            first.rank()
    assert [hvd.remove_process_set(each) for each in (first, first, hvd.global_process_set)] == [
        True,
        False,
        False,
    ]
    hvd.shutdown()
    assert last.process_set_id is None


def test_the_timeline(tmp_path):
    hvd.start_timeline(tmp_path / "trace.json")
    hvd.allreduce(own(), name="traced")
    hvd.stop_timeline()
    if hvd.rank() == 0:
        assert "allreduce.traced" in json.dumps(json.loads((tmp_path / "trace.json").read_text()))


def test_numpy():
    rank, size = rnp.rank(), rnp.size()
    array = own((4, 2)).numpy()
    total = everyones((4, 2)).sum(0).numpy()
    assert rnp.allreduce(2.0, op=rnp.Sum).shape == ()
    assert np.array_equal(rnp.synchronize(rnp.allreduce_async(array.T, op=rnp.Sum)), total.T)
    assert np.array_equal(rnp.reducescatter(array, op=rnp.Sum), np.array_split(total, size)[rank])
    assert rnp.allgather([rank]).tolist() == list(range(size))
    assert rnp.broadcast([rank == 1], 1).tolist() == [True]
    assert [part.tolist() for part in rnp.alltoall([rank] * size, [1] * size)] == [
        list(range(size)),
        [1] * size,
    ]
    rnp.allreduce_(array[::2], op=rnp.Sum)
    assert np.array_equal(array[::2], total[::2])
    with pytest.raises(ValueError, match="byte order"):
        rnp.allreduce(np.ones(1, ">f4"))
    with pytest.raises(ValueError, match="can be written"):
        rnp.broadcast_([1], 0)


def test_a_named_group_of_arrays():
    rank, size = rnp.rank(), rnp.size()
    group = rnp.Group("backwards", range(size - 1, -1, -1), timeout=60)
    own, whole = np.array([rank + 1j]), np.zeros(size, complex)
    done = queue.Queue()
    group.allgather(own, whole).add_done_callback(done.put)
    done.get(timeout=60).wait()
    assert whole.real.tolist() == group.ranks
    group.scatter(whole * 2 if rank == 1 else None, own, root=1).wait()
    group.gather(own, whole if rank == 0 else None, root=0).wait()
    group.broadcast(whole, root=0).wait()
    assert whole.tolist() == [2 * each + 2j for each in group.ranks]
    group.reducescatter(whole, own).wait()
    assert own == size * (2 * rank + 2j)

    bits = np.array([1 << rank])
    group.reduce(bits, root=1, op=rnp.BitwiseOr).wait()
    assert bits == ((1 << size) - 1 if rank == 1 else 1 << rank)
    swapped = np.zeros(size, int)
    group.alltoall(np.full(size, rank), swapped).wait()
    assert swapped.tolist() == group.ranks
    sent = group.send(np.array([rank]), (rank + 1) % size, tag=9)
    assert group.recv(bits, tag=9).source == bits == (rank - 1) % size
    sent.wait()
    group.allreduce(bits, rnp.Max).wait()
    assert bits == size - 1
    with pytest.raises(ValueError, match="contiguous"):
        group.allreduce(np.zeros(4)[::2])
    group.barrier().wait()
    group.destroy()
