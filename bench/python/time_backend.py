"""Times a back end of torch.distributed on 2 ranks.

For each workload, rank 0 prints "result RANKS NAME SIZE SECONDS". For ddp and fsdp2 the seconds are those
that the wrapper adds to a step, and those of the step without it and with it follow.
"""

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence

import torch
import torch.distributed as dist

from backend_workloads import COMMUNICATIONS, RANKS, WRAPPERS, Communication, Training
from steps import seconds_of

# Many of the scheduler's time slices, so that beside busy processes no batch escapes the waits for a core.
_BATCH_SECONDS = 0.05
_BATCHES = 5
_STEPS = 15
_BUSY = "/busy"


@contextlib.contextmanager
def load_for(name: str) -> Iterator[None]:
    """For a name that ends in /busy, rank 0 keeps a busy process for each core.

    Each has its own session, since Linux may share the CPU out by session. They die with this process.
    """
    count = len(os.sched_getaffinity(0)) if name.endswith(_BUSY) and dist.get_rank() == 0 else 0
    command = ["setpriv", "--pdeathsig=KILL", "sh", "-c", "while :; do :; done"]
    with contextlib.ExitStack() as stack:
        processes = []
        for _ in range(count):
            processes.append(stack.enter_context(subprocess.Popen(command, start_new_session=True)))
            stack.callback(processes[-1].kill)
        yield
        if any(process.poll() is not None for process in processes):
            sys.exit("a busy process ended before the measurement did")


def time_batch(run: Callable[[int], None], calls: int) -> float:
    """The seconds per call on the slower rank."""
    dist.barrier()
    seconds = torch.tensor([seconds_of(lambda: run(calls))])
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item() / calls


def time_communication(workload: Communication) -> list[float]:
    def checked_batch(calls: int) -> float:
        workload.prepare()
        seconds = time_batch(workload.run, calls)
        workload.verify(calls)
        return seconds

    checked_batch(1)  # It pays for connections and page faults.
    calls = 3
    while (seconds := checked_batch(calls)) * calls < _BATCH_SECONDS:
        calls = min(10 * calls, math.ceil(1.2 * _BATCH_SECONDS / seconds))
    return [statistics.median(checked_batch(calls) for _ in range(_BATCHES))]


def time_steps(plain: Training, wrapped: Training) -> list[float]:
    turns = [(time_batch(plain.run, 1), time_batch(wrapped.run, 1)) for _ in range(_STEPS)]
    added = statistics.median(with_wrapper - without for without, with_wrapper in turns)
    return [added, *map(statistics.median, zip(*turns, strict=True))]


def measure(kind: str, size: int, names: Sequence[str]) -> dict[str, list[float]]:
    """The names differ only in /busy, and share their tensors and models."""
    rank = dist.get_rank()
    figures = {}
    if kind in COMMUNICATIONS:
        workload = COMMUNICATIONS[kind](rank, size)
        for name in names:
            with load_for(name):
                figures[name] = time_communication(workload)
        return figures
    plain, wrapped = Training(rank, size), Training(rank, size, WRAPPERS[kind])
    plain.run(1)
    wrapped.run(2)  # DDP rebuilds its buckets in the second step.
    for name in names:
        with load_for(name):
            figures[name] = time_steps(plain, wrapped)
    wrapped.verify(plain)
    return figures


def _workload(text: str) -> tuple[str, int]:
    name, _, size = text.partition(":")
    if name.removesuffix(_BUSY) not in (*COMMUNICATIONS, *WRAPPERS) or not size.isdecimal() or int(size) < 4:
        raise argparse.ArgumentTypeError(f"'{text}' is not a workload; see --help")
    return name, int(size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=("roundel", "gloo"))
    parser.add_argument(
        "workloads",
        type=_workload,
        nargs="+",
        metavar="NAME[/busy]:SIZE",
        help=f"{', '.join(COMMUNICATIONS)} with bytes; {', '.join(WRAPPERS)} with the layers' width. "
        "With /busy, it is timed beside a busy process for each core",
    )
    options = parser.parse_args()

    torch.set_num_threads(1)
    dist.init_process_group(options.backend)
    assert dist.group.WORLD is not None
    if (found := dist.group.WORLD._get_backend(torch.device("cpu")).name()) != options.backend:
        sys.exit(f"asked for the back end {options.backend}, but got {found}")
    if dist.get_world_size() != RANKS:
        sys.exit(f"this needs {RANKS} ranks; start it with roundel run -np {RANKS}")
    wanted: dict[tuple[str, int], list[str]] = {}
    for name, size in options.workloads:
        wanted.setdefault((name.removesuffix(_BUSY), size), []).append(name)
    for (kind, size), names in wanted.items():
        for name, figures in measure(kind, size, names).items():
            if dist.get_rank() == 0:
                print("result", RANKS, name, size, *figures, flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
