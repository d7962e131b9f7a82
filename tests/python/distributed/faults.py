"""Faults that a worker does to itself, each once in the job. An argument ACTION:RANK:STEP:PLACE names one."""

import signal
import sys
import threading
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from roundel.common import session

PLANNED = [word for word in sys.argv[1:] if word.count(":") == 3]
ACTIONS = {
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
    "abort": lambda: session.context.abort(b"the test wants a recovery"),
    "hang": lambda: (ACTIONS["abort"](), threading.Event().wait()),
    "timeout": lambda: dist.irecv(torch.empty(1), 0).wait(timedelta(milliseconds=1)),
    "raise": lambda: {}["a mistake"],
}


def at(place, step):
    for fault in PLANNED:
        action, *when = fault.split(":")
        if when == [str(session.context.rank()), str(step), place] and not Path(fault).exists():
            Path(fault).touch()
            ACTIONS[action]()


def in_backward(tensor, step):
    tensor.register_hook(lambda _: at("backward", step))
    return tensor


def require_all_done():
    assert [fault for fault in PLANNED if not Path(fault).exists()] == []


def bits(value):
    """For comparing nested values with ==. Of a DTensor it takes this rank's shard."""
    if hasattr(value, "state_dict"):
        return bits(value.state_dict())
    if isinstance(value, dict):
        return {key: bits(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    if not isinstance(value, torch.Tensor):
        return value
    local = value.to_local() if hasattr(value, "to_local") else value
    flat = local.detach().contiguous().reshape(-1)
    return str(local.dtype), list(local.shape), flat.view(torch.uint8).tolist() if flat.numel() else []
