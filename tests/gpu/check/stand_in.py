"""PyTorch on the stand-in for CUDA: its counters, and values for the kernels that it only counts."""

import contextlib
import ctypes
import os
import threading
from collections import Counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

_process = ctypes.CDLL(None)
IS_USED = hasattr(_process, "stand_in_counts")
_COUNTS = ("syncs", "own_kernels", "torch_kernels", "bytes_to_host", "pageable_bytes_to_host", "nccl_bytes")
aten = torch.ops.aten

if IS_USED:
    _process.stand_in_counts.restype = ctypes.POINTER(ctypes.c_uint64)
    _counts = _process.stand_in_counts()
    _process.stand_in_reach.restype = ctypes.c_void_p
    _process.stand_in_reach.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_bool)


@contextlib.contextmanager
def counting():
    """Gives a Counter, which has what the block has done once it is over."""
    before, done = _counts[: len(_COUNTS)], Counter()
    yield done
    done.update({name: _counts[index] - before[index] for index, name in enumerate(_COUNTS)})


@contextlib.contextmanager
def holding(stream, seconds):
    """Nothing behind this point of the stream runs until the block ends, or else the time does."""
    semaphore = ctypes.create_string_buffer(64)
    _process.sem_init(semaphore, 0, 0)
    _process.cudaLaunchHostFunc(ctypes.c_void_p(stream.cuda_stream), _process.sem_wait, semaphore)
    timer = threading.Timer(seconds, _process.sem_post, [semaphore])
    timer.start()
    try:
        with Kernels.paused():
            yield
    finally:
        timer.cancel()
        _process.sem_post(semaphore)
        stream.synchronize()


@contextlib.contextmanager
def only_free(device, size):
    free, total = torch.cuda.mem_get_info(device)
    os.environ["STAND_IN_MEMORY"] = str(total - free + size)
    try:
        yield
    finally:
        del os.environ["STAND_IN_MEMORY"]


def _on_host(value, writes=False):
    """A CPU tensor over the same bytes, in the order of the current stream."""
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or not value.is_cuda:
        return value
    if not value.numel():
        return torch.empty(value.shape, dtype=value.dtype)
    count = 1 + sum((length - 1) * step for length, step in zip(value.shape, value.stride(), strict=True))
    size = count * value.element_size()
    # Unlike data_ptr(), this does not count as a write.
    address = torch._C._data_address(value) + value.storage_offset() * value.element_size()
    stream = torch._C._cuda_getCurrentRawStream(value.get_device())
    memory = (ctypes.c_byte * size).from_address(_process.stand_in_reach(stream, address, size, writes))
    return torch.frombuffer(memory, dtype=value.dtype).as_strided(value.shape, value.stride())


class Kernels(TorchDispatchMode):
    """Runs each operator as it is, and then on the CPU if it has launched a kernel."""

    # These would go to cuBLAS, which has a runtime of its own.
    _OF_LIBRARIES = (aten.mm, aten.addmm, aten.bmm, aten.convolution, aten.convolution_backward)
    _is_paused = False

    @classmethod
    @contextlib.contextmanager
    def paused(cls):
        cls._is_paused = True
        try:
            yield
        finally:
            cls._is_paused = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if any(each.__name__ in ("DTensor", "AsyncCollectiveTensor") for each in types):
            return NotImplemented  # They call the operator again, on the tensors that they wrap.
        if operator.namespace in ("c10d", "_c10d_functional"):
            # It must run once, and the back end's own kernels need their values.
            tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
            key = torch._C.DispatchKey.CUDA if tensors[0].is_cuda else torch._C.DispatchKey.CPU
            with Kernels():
                return operator.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)
        is_skipped = operator.overloadpacket in self._OF_LIBRARIES and args[0].is_cuda
        if not is_skipped:
            kernels = _counts[2]
            result = operator(*args, **kwargs)
            if kernels == _counts[2] or self._is_paused:
                return result

        schema = operator._schema.arguments
        written = {each.name for each in schema if each.alias_info and each.alias_info.is_write}
        named = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
        moved = {
            name: tree_map(lambda leaf, name=name: _on_host(leaf, name in written), value)
            for name, value in named.items()
        }
        function = _ONLY_ON_GPUS.get(operator.overloadpacket, operator)
        values = function(*list(moved.values())[: len(args)], **{name: moved[name] for name in kwargs})
        if is_skipped:
            result = tree_map(
                lambda each: each if each is None else torch.empty_like(each, device=args[0].device), values
            )
        if isinstance(values, bool):
            return values
        for target, value in zip(tree_leaves(result), tree_leaves(values), strict=True):
            if target is not None and value is not None and target.numel() and not written:
                _on_host(target, writes=True).copy_(value)
        return result


def _by_channel(batch):
    return batch.double().transpose(0, 1).flatten(1)


def _spread(values, batch):
    return values.double().view(-1, *[1] * (batch.dim() - 2))


def _stats(batch, eps):
    variance, mean = torch.var_mean(_by_channel(batch), 1, correction=0)
    return mean, (variance + eps).rsqrt()


def _gather_stats(batch, means, scales, running_mean, running_var, momentum, eps, counts):
    assert counts.dtype == running_mean.dtype
    assert counts.min() > 0, "the real kernel would give NaN"
    counts, total = counts.double()[:, None], counts.sum()
    mean = (counts * means).sum(0) / total
    squares = (counts * (scales.double() ** -2 - eps + (means - mean) ** 2)).sum(0)
    running_mean.lerp_(mean.to(running_mean.dtype), momentum)
    running_var.lerp_((squares / (total - 1)).to(running_var.dtype), momentum)
    return mean, (squares / total + eps).rsqrt()


def _normalise(batch, weight, bias, mean, scale, eps):
    output = (batch - _spread(mean, batch)) * _spread(scale if weight is None else scale * weight, batch)
    return output if bias is None else output + _spread(bias, batch)


def _reduce_gradient(gradient, batch, mean, scale, weight, *wanted):
    plain = _by_channel(gradient).sum(1)
    centred = _by_channel(gradient * (batch - _spread(mean, batch))).sum(1)
    return plain, centred, centred * scale, plain


def _input_gradient(gradient, batch, mean, scale, weight, plain, centred, counts):
    assert counts.dtype == torch.int32
    total = counts.sum()
    slope = (batch - _spread(mean, batch)) * _spread(centred / total * scale**2, batch)
    factor = scale if weight is None else scale * weight
    return (gradient - _spread(plain / total, batch) - slope) * _spread(factor, batch)


_ONLY_ON_GPUS = {
    aten.batch_norm_stats: _stats,
    aten.batch_norm_gather_stats_with_counts: _gather_stats,
    aten.batch_norm_elemt: _normalise,
    aten.batch_norm_backward_reduce: _reduce_gradient,
    aten.batch_norm_backward_elemt: _input_gradient,
}


def start():
    """For the rest of the process."""
    torch.backends.cudnn.enabled = False
    for name in ("flash", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, f"enable_{name}_sdp")(False)
    # Adam's opens a context on whichever GPU is current, which no library can help.
    for name in dir(torch.optim.Optimizer):
        if name.endswith("_graph_capture_health_check"):
            setattr(torch.optim.Optimizer, name, lambda self: None)
    Kernels().__enter__()
