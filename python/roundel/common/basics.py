"""Joining the job, and what every framework's module says of it."""

import atexit
import os
from collections.abc import Sequence
from typing import Any, Final

from roundel import _native
from roundel.common import other_launchers, session
from roundel.common import process_sets as sets
from roundel.common.exceptions import HorovodInternalError

__all__ = [
    "Adasum", "Average", "Max", "Min", "Product", "Sum", "ccl_built", "cross_rank", "cross_size",
    "cuda_built", "ddl_built", "gloo_built", "gloo_enabled", "init", "is_homogeneous", "is_initialized",
    "local_rank", "local_size", "mpi_built", "mpi_enabled", "mpi_threads_supported", "nccl_built", "rank",
    "rocm_built", "shutdown", "size", "start_timeline", "stop_timeline",
]  # fmt: skip

Average: Final = 0
Sum: Final = 1
Adasum: Final = 2
Min: Final = 3
Max: Final = 4
Product: Final = 5


def init(comm: Any = None, process_sets: Sequence[sets.ProcessSet] | str | None = None) -> None:
    """Returns once every worker has called it. With no launcher, this process is a world of one.

    Under mpirun, `comm` must have all ranks; elsewhere it has no effect, as in Horovod without MPI. Sets can
    be added later without "dynamic".
    """
    if session.context is not None:
        return
    if isinstance(process_sets, str) and process_sets.lower() == "dynamic":
        process_sets = None
    given = [each for each in process_sets or () if isinstance(each, sets.ProcessSet)]
    if len(given) != len(process_sets or ()):
        raise ValueError(f"process_sets must be a list of ProcessSet, or 'dynamic', not {process_sets!r}")
    other_launchers.start_mpi_if_left_to_us()
    given = sets.with_ranks_of_communicators(given)
    has_agent = "ROUNDEL_AGENT" in os.environ
    try:
        session.context = _native.Context([sets.ranks_of(each) for each in given])
    except HorovodInternalError as error:
        raise ValueError(str(error)) from None
    sets.begin(given)
    publish_ranks()
    if not has_agent:
        _native.catch_up_with_agent()
    if comm is not None and mpi_enabled():
        other_launchers.check_is_whole_job(comm, rank(), size())


@atexit.register
def shutdown() -> None:
    """Leaves the job, which fails whatever other ranks still expect of this one. `init` may follow."""
    if session.context is None:
        return
    session.close_state()
    context, session.context = session.context, None
    context.shutdown()
    sets.begin([])
    session.end_generation()


def publish_ranks() -> None:
    """Keeps Horovod's variables true when the ranks of an elastic job change."""
    if session.for_question().is_elastic():
        for ask in (rank, size, local_rank, local_size, cross_rank, cross_size):
            os.environ[f"HOROVOD_{ask.__name__.upper()}"] = str(ask())


def is_initialized() -> bool:
    return session.context is not None


def rank() -> int:
    return session.for_question().rank()


def size() -> int:
    return session.for_question().size()


def local_rank() -> int:
    """This worker's slot on its host, and so its GPU. It never changes."""
    return session.for_question().local_rank()


def local_size() -> int:
    return session.for_question().local_size()


def cross_rank() -> int:
    """This host's index among those that have a worker of this local rank."""
    return session.for_question().cross_rank()


def cross_size() -> int:
    return session.for_question().cross_size()


def is_homogeneous() -> bool:
    """Whether all hosts have equally many workers."""
    return bool(session.for_question().is_homogeneous())


def start_timeline(file_path: str | os.PathLike[str], mark_cycles: bool = False) -> None:
    session.for_question().start_timeline(os.fsencode(file_path), bool(mark_cycles))


def stop_timeline() -> None:
    session.for_question().stop_timeline()


def nccl_built() -> int:
    """The version code of the NCCL whose header the library was built with, or 0."""
    return _native.NCCL_VERSION


def cuda_built() -> bool:
    return _native.NCCL_VERSION != 0


def gloo_built() -> bool:
    """True, although Gloo is not used: programs ask this to learn that they can do without MPI."""
    return True


def mpi_built() -> bool:
    return False


gloo_enabled = gloo_built
ddl_built = ccl_built = rocm_built = mpi_built


def mpi_enabled() -> bool:
    """Whether mpi4py would share the job. Roundel itself makes no call of MPI."""
    return other_launchers.shares_job_with_mpi()


def mpi_threads_supported() -> bool:
    """Programs ask this to learn that they may use MPI beside Horovod."""
    if not mpi_enabled():
        raise ValueError("Roundel uses no MPI, and mpirun has not started this job; ask mpi_enabled() first")
    return True
