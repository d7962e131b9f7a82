"""Workers that mpirun, srun or torchrun has started. The library forms their job, in runtime/adoption/."""

import atexit
import contextlib
import importlib
import os
import sys
from typing import Any

_SIZES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_has_started_mpi = False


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
    """Horovod's init calls MPI_Init, so programs tell mpi4py not to, or import it only afterwards."""
    global _has_started_mpi
    if not shares_job_with_mpi():
        return
    if "mpi4py.MPI" not in sys.modules and _would_be_too_late_for_mpi():
        with contextlib.suppress(ImportError, RuntimeError):  # There is no mpi4py, or it finds no MPI.
            importlib.import_module("mpi4py").rc.initialize = False
            _mpi()
        if "mpi4py.MPI" not in sys.modules or _mpi().get_vendor()[0] != "Open MPI":
            return
    mpi4py = sys.modules.get("mpi4py")
    if mpi4py is not None and not mpi4py.rc.initialize and not _mpi().Is_initialized():
        _mpi().Init_thread()
        _has_started_mpi = True


def _would_be_too_late_for_mpi() -> bool:
    """Open MPI 5 cannot start once the library has used PMIx, as it does between hosts."""
    has_hosts = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE") != os.environ.get("OMPI_COMM_WORLD_SIZE")
    return has_hosts and "PRTE_LAUNCHED" in os.environ and "horovod" in sys.modules


# It runs after the shutdown, or it would wait for ranks that wait for this one in an operation.
@atexit.register
def _finalize_mpi() -> None:
    if _has_started_mpi and not hasattr(sys, "last_value") and not _mpi().Is_finalized():
        _mpi().Finalize()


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
    return importlib.import_module("mpi4py.MPI")
