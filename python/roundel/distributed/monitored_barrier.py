"""torch.distributed.monitored_barrier, which unlike other timeouts leaves the job usable. Programs look for
the first words of its errors, so those are PyTorch's."""

import time
from datetime import timedelta

import torch

from roundel.distributed import collectives
from roundel.distributed.communicator import Communicator, milliseconds
from roundel.distributed.work import Work

# A program's tags are not negative.
_TAG = -1


def _send(group: Communicator, peer: int, value: int) -> Work:
    return group.start([], collectives.send, torch.tensor([value], device="cpu"), peer, _TAG, 0)


def monitored_barrier(group: Communicator, timeout: timedelta, wait_all_ranks: bool) -> None:
    if group.rank == 0:
        return _monitor(group, timeout, wait_all_ranks)
    missing = torch.zeros(1, dtype=torch.int64, device="cpu")
    _send(group, 0, 0)
    group.run(collectives.recv, missing, 0, _TAG, None)
    if missing.item():
        raise RuntimeError(
            f"Rank {group.rank} successfully reached monitoredBarrier, but received errors while waiting for "
            f"send/recv from rank 0: rank {missing.item()} did not get there in time"
        )
    return None


def _monitor(group: Communicator, timeout: timedelta, wait_all_ranks: bool) -> None:
    deadline = time.monotonic() + timeout.total_seconds()
    arrivals = {
        rank: group.start([], collectives.recv, torch.tensor([0], device="cpu"), rank, _TAG, 0)
        for rank in range(1, group.size)
    }
    missing = []
    for rank, arrival in arrivals.items():
        left = max(round((deadline - time.monotonic()) * 1000), 0)
        if all(request.wait_for(left) for request in arrival.requests):
            arrival.wait()
        else:
            missing.append(rank)
    # A rank that is late gets its answer when it comes.
    answers = {rank: _send(group, rank, missing[0] if missing else 0) for rank in arrivals}
    for rank in arrivals.keys() - missing:
        answers[rank].wait()
    if missing:
        who = f"Ranks {', '.join(map(str, missing))}" if wait_all_ranks else f"Rank {missing[0]}"
        raise RuntimeError(
            f"Rank 0 timed out in monitoredBarrier after {milliseconds(timeout)} ms: {who} failed to pass "
            "monitoredBarrier"
        )
