"""Workers that mpirun, srun or torchrun has started. The library forms their job, in runtime/adoption/."""

import atexit
import os
import sys
from typing import Any

_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")


def _is_alone() -> bool:
    return os.environ.get("ROUNDEL_ALONE", "") not in ("", "0")


def is_worker() -> bool:
    """Whether some launcher has started this process, so that init will not leave it alone."""
    sizes = (os.environ.get(name, "") for name in _SIZES)
    return "ROUNDEL_AGENT" in os.environ or (not _is_alone() and any(size not in ("", "1") for size in sizes))


def shares_job_with_mpi() -> bool:
    """Whether MPI's COMM_WORLD has the job's ranks. `roundel run` and torchrun name the run."""
    has_mpi = any(name in os.environ for name in ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_NAMESPACE"))
    return has_mpi and "TORCHELASTIC_RUN_ID" not in os.environ and not _is_alone()


def start_mpi_if_left_to_us() -> None:
    """Horovod's init calls MPI_Init, so programs tell mpi4py not to."""
    mpi4py: Any = sys.modules.get("mpi4py")
    if mpi4py is None or mpi4py.rc.initialize or not shares_job_with_mpi():
        return
    mpi = _mpi()
    if not mpi.Is_initialized():
        mpi.Init_thread()
        atexit.register(lambda: mpi.Is_finalized() or mpi.Finalize())


def ranks_in_world(comm: Any) -> list[int]:
    """The ranks in COMM_WORLD of a communicator's members, in its own order."""
    mpi = _mpi()
    if comm == mpi.COMM_NULL:
        return []
    ranks = mpi.Group.Translate_ranks(comm.Get_group(), range(comm.Get_size()), mpi.COMM_WORLD.Get_group())
    return list(ranks)


def distinct_ranks(comm: Any) -> list[list[int]]:
    """Every rank passes its own part of a split, and gets all the parts."""
    parts = _mpi().COMM_WORLD.allgather(tuple(sorted(ranks_in_world(comm))))
    return [list(part) for part in dict.fromkeys(parts) if part]


def check_is_whole_job(comm: Any, rank: int, size: int) -> None:
    """Horovod would make a job of that communicator, or of that list of ranks, alone."""
    is_list = not hasattr(comm, "Get_size")
    members = list(comm) if is_list else ranks_in_world(comm)
    if members != list(range(size)) and not (is_list and not members):
        raise ValueError(
            f"the comm that rank {rank} has given to init has ranks {members}, but the job has all {size} in "
            "order. For some of them, leave comm out, and use process_sets=[ProcessSet(comm)]"
        )


def _mpi() -> Any:
    return __import__("mpi4py.MPI").MPI
