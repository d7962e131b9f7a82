"""What the cases need of a GPU, real or not."""

import contextlib
import os

import stand_in
import torch

import roundel.torch as hvd

if stand_in.IS_USED:
    stand_in.start()
# Not GPU 0, where a careless call would land, unless there is no other.
DEVICE = torch.device("cuda", (int(os.environ["LOCAL_RANK"]) + 1) % torch.cuda.device_count())
IS_ELASTIC = "HOROVOD_ELASTIC" in os.environ


class NotHere(Exception):
    pass


def need_stand_in():
    if not stand_in.IS_USED:
        raise NotHere("it needs the stand-in's counters or its limit on memory")


def tensor(values, dtype=None):
    return torch.tensor(values, dtype=dtype).to(DEVICE)


def assert_close(actual, wanted, **tolerances):
    torch.testing.assert_close(on_cpu(actual), on_cpu(wanted), **tolerances)


def on_cpu(tree):
    return torch.utils._pytree.tree_map_only(torch.Tensor, lambda each: each.detach().cpu(), tree)


@contextlib.contextmanager
def raises(kind, words):
    try:
        yield
    except kind as error:
        assert words in str(error), error  # noqa: PT017
    else:
        raise AssertionError(f"no {kind.__name__} was raised")


@contextlib.contextmanager
def on_stream(stream):
    """torch.cuda.stream() alone would open a context on GPU 0."""
    with torch.cuda.device(DEVICE), torch.cuda.stream(stream):
        yield


def keep_busy(seconds):
    """So that a missing wait shows on a real GPU too."""
    with torch.cuda.device(DEVICE):
        if not stand_in.IS_USED:
            torch.cuda._sleep(int(seconds * 2e9))


@contextlib.contextmanager
def never_waited_for():
    """The block must end while the current stream is still held up ahead of it."""
    stream = torch.cuda.current_stream(DEVICE)
    stream.synchronize()
    hvd.barrier()
    with (
        torch.cuda.device(DEVICE),
        stand_in.holding(stream, 5) if stand_in.IS_USED else contextlib.nullcontext(),
    ):
        keep_busy(3)
        ahead = stream.record_event()
        yield
        assert not ahead.query(), "the host has waited for the GPU"
        hvd.barrier()
    stream.synchronize()
