"""A worker for test_mpirun.py and test_srun.py. The first argument names one of the functions below."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

import roundel.numpy as hvd


def say(text):
    os.write(1, f"{text}\n".encode())


def fit(rank=0, size=1, average=lambda gradient: gradient):
    """Gives the same weights with any number of ranks that divides 60."""
    inputs = np.random.default_rng(0).normal(size=(60, 4))
    targets = inputs @ [1.0, -2.0, 3.0, 0.5] + np.cos(np.arange(60))
    inputs, targets, weights = inputs[rank::size], targets[rank::size], np.zeros(4)
    for _ in range(10):
        weights -= 0.1 * average(inputs.T @ (inputs @ weights - targets) / len(inputs))
    return weights.tolist()


def train(**more):
    hvd.init()
    asks = hvd.rank, hvd.size, hvd.local_rank, hvd.local_size, hvd.cross_rank, hvd.cross_size
    weights = fit(hvd.rank(), hvd.size(), hvd.allreduce)
    say(
        json.dumps(
            {"place": [ask() for ask in asks], "host": socket.gethostname(), "weights": weights} | more
        )
    )


def twice():
    early = subprocess.run([sys.executable, __file__, "train"], stderr=subprocess.PIPE, text=True)
    assert "which has started this one, has loaded Roundel" in early.stderr, early.stderr
    hvd.init()
    child = subprocess.run([sys.executable, __file__, "train"], stderr=subprocess.PIPE, text=True)
    assert "has joined already" in child.stderr, child.stderr
    hvd.barrier()
    hvd.shutdown()
    if (copy := os.fork()) == 0:
        sys.exit(0)
    assert os.waitpid(copy, 0)[1] == 0
    train()


def beside_mpi(order):
    import mpi4py

    import horovod  # noqa: F401

    mpi4py.rc.initialize = order != "left-to-init"
    if order != "mpi-first":
        hvd.init()
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    half = hvd.ProcessSet(world.Split(world.rank % 2))
    hvd.shutdown()
    hvd.init(world, process_sets=[half])
    assert (hvd.rank(), hvd.size()) == (world.rank, world.size)
    assert hvd.mpi_enabled()
    assert hvd.mpi_threads_supported()
    assert world.allreduce(hvd.rank()) == sum(range(world.size))
    total = hvd.allreduce(np.array([world.rank]), op=hvd.Sum, process_set=half)
    assert total == sum(range(world.rank % 2, world.size, 2))
    train()


def part_as_comm():
    from mpi4py import MPI

    hvd.init(MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank))


def loop():
    """Rank 1 lags until there is a file `go`. All stop at a file `stop`, or at a signal to any of them."""
    hvd.init()
    # No Event: a handler that interrupts its wait() would wait for the lock that this thread holds.
    signals = []
    signal.signal(signal.SIGUSR1, lambda number, _: signals.append(number))
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    say(f"ready {hvd.rank()}")
    while hvd.rank() == 1 and not Path("go").exists():
        threading.Event().wait(0.01)
    while not hvd.allreduce(np.array([bool(signals) or Path("stop").exists()], float), name="step"):
        threading.Event().wait(0.01)
    train()


def crash():
    """Rank 1 fails while the others wait for something that Roundel cannot interrupt."""
    hvd.init()
    hvd.barrier()
    if hvd.rank() == 1:
        signal.raise_signal(signal.SIGKILL)
    signal.pause()


def linger():
    """Rank 1 ends when there is a file `stop`."""
    train()
    while hvd.rank() == 1 and not Path("stop").exists():
        threading.Event().wait(0.01)


def reuse_pmi_fd():
    ours, _theirs = socket.socketpair()
    os.dup2(ours.fileno(), int(os.environ["PMI_FD"]))
    hvd.init()


def finish_apart(last):
    """One rank goes on until the others are at their exit."""
    train()
    rank, size = hvd.rank(), hvd.size()
    hvd.shutdown()
    if rank != int(last):
        return
    status = [Path(hvd.__file__).parent / "bin" / "roundel", "status", "--json"]
    while len(json.loads(subprocess.check_output(status))["workers"]) > 1:
        pass
    say(f"the last of {size} has finished")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
