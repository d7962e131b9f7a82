"""Joins the job when PyTorch asks for its first group, and makes each group."""

import atexit
import os
import types
from datetime import timedelta
from typing import Any

import torch

from roundel.common import basics, session
from roundel.common.completer import COMPLETER
from roundel.distributed import collectives, communicator, futures, methods, monitored_barrier, views, work
from roundel.distributed.communicator import Communicator
from roundel.distributed.registration import VARIABLE

# Rank 0's serves the others. If it ended with its group, one of them could connect to it for the next
# init_process_group just before that, and rank 0 would wait for ever.
_stores: list[object] = []


def _hide_from_dynamo(*holders: Any) -> None:
    """It would compile these frames when compiled code calls a collective. To import it takes seconds."""
    frames: Any = torch._C._dynamo.eval_frame
    for holder in holders:
        for member in vars(holder).values():
            if isinstance(member, type) and member.__module__ == getattr(holder, "__name__", None):
                _hide_from_dynamo(member)
            elif isinstance(member, types.FunctionType) and member.__module__.startswith("roundel."):
                if hasattr(frames, "skip_code"):
                    frames.skip_code(member.__code__)
                else:
                    skip = frames._FrameAction.SKIP
                    frames.set_code_exec_strategy(member.__code__, frames._FrameExecStrategy(skip, skip))


# That of 2.14 and 2.15 loses a receive's source, and whether work is completed.
if torch.__version__ >= "2.16.0a0":
    from roundel.distributed import backend as _interface
else:
    from roundel.distributed import process_group as _interface  # type: ignore[no-redef]
_hide_from_dynamo(_interface, collectives, communicator, futures, methods, monitored_barrier, views, work)


def _join(rank: int, size: int) -> None:
    basics.init()
    # The program's own children are no workers, so they get the back end that they name.
    os.environ.pop(VARIABLE, None)
    # DDP then asks the back end for its buckets. With a GPU, that could change groups of PyTorch's own NCCL.
    if torch.cuda.device_count() == 0:
        os.environ.setdefault("DDP_DISABLE_COMM_MEM", "0")
    # Under the name "mpi", PyTorch leaves both to the back end.
    if (rank, size) not in ((basics.rank(), basics.size()), (-1, -1)):
        raise ValueError(
            f"init_process_group was given rank {rank} of {size}, but this worker is rank {basics.rank()} of "
            f"{basics.size()}. Let `roundel run -np {size}` start the processes, in place of "
            "torch.multiprocessing.spawn, and leave `rank` and `world_size` to it"
        )


def create(options: Any) -> Any:
    """The creator that torch.distributed.Backend.register_backend takes."""
    ranks: list[int] = options.global_ranks_in_group
    if not ranks:
        _join(options.group_rank, options.group_size)
        _stores[:] = [options.store]
        ranks = list(range(basics.size()))
        # An older PyTorch does not tell a back end that its group has been destroyed.
        if not issubclass(_interface.Adapter, torch._C._distributed_c10d.Backend):
            for stale in list(communicator.live.values()):
                stale.destroy()
    elif session.context is None:
        # The default group has another back end. Every worker must join the job, and only members get here.
        size = torch.distributed.get_world_size()
        if len(ranks) != size:
            raise ValueError(
                "the first group on Roundel's back end must have all ranks; use "
                'init_process_group("roundel"), or first call new_group(backend="roundel")'
            )
        _join(torch.distributed.get_rank(), size)
    name = communicator.name_for(options.group_id, getattr(options, "group_desc", ""))
    timeout: timedelta = options.timeout
    # For "cpu:gloo,cuda:nccl", PyTorch asks twice.
    made = communicator.live.get(name)
    return _interface.Adapter(made or Communicator(name, ranks, timeout), options)


# This runs before the handler of `basics`, which would leave the job at once.
@atexit.register
def _leave() -> None:
    if session.context is None:
        return
    COMPLETER.wait_for_callbacks()
    session.close_state()
    context, session.context = session.context, None
    context.shut_down_at_exit()
