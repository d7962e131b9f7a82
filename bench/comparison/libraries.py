"""The libraries that are compared: how each is launched, and in which configurations."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from comparison.failure import Failure
from comparison.job import Job
from comparison.machine import usable_cores
from comparison.sizes import GIB, MIB

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ROUNDEL_BUILD_DIR", ROOT / "build")).resolve()

# Both MPIs allocate scratch memory in each call. By default glibc would map and unmap it each time.
_KEEP_SCRATCH = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(16 * GIB)}


@dataclass(frozen=True)
class Variant:
    """One configuration of a library."""

    name: str
    options: Sequence[str] = ()  # For its launcher.
    environment: Mapping[str, str] = field(default_factory=dict)


DEFAULTS = Variant("defaults")


class Library(ABC):
    name: str  # In file names and JSON.
    title: str

    @abstractmethod
    def launcher(self) -> list[str]: ...

    @abstractmethod
    def tuned_variants(self, ranks: int) -> list[Variant]:
        """The configurations for timing collectives. At each size, the fastest stands for the library."""

    def placement(self, ranks: int) -> list[str]:
        """The options without which the ranks would not start."""
        return ["-np", str(ranks)]

    def job(self, variant: Variant, ranks: int, command: Sequence[str]) -> Job:
        return Job(
            [*self.launcher(), *variant.options, *self.placement(ranks), *command], variant.environment
        )

    def timing_program(self) -> str:
        path = BUILD / "bench" / f"time_{self.name}"
        if not path.exists():
            raise Failure(f"{path} is missing. Run scripts/setup bench.")
        return str(path)

    def version(self) -> str:
        output = Job([self.launcher()[0], "--version"], {}).run().output
        number = re.search(r"\d+(\.\d+)+", output)
        return number[0] if number else output.strip()


class Roundel(Library):
    name = "roundel"
    title = "Roundel"

    def launcher(self) -> list[str]:
        return [str(BUILD / "bin" / "roundel"), "run"]

    def tuned_variants(self, ranks: int) -> list[Variant]:
        return [DEFAULTS]


class OpenMpi(Library):
    name = "openmpi"
    title = "Open MPI"

    def launcher(self) -> list[str]:
        return ["mpirun.openmpi", "--allow-run-as-root"]

    def placement(self, ranks: int) -> list[str]:
        return [*(["--oversubscribe"] if ranks > usable_cores() else []), *super().placement(ranks)]

    def tuned_variants(self, ranks: int) -> list[Variant]:
        if ranks > usable_cores():
            binding = ["--bind-to", "none", "--mca", "mpi_yield_when_idle", "1"]
        else:
            binding = ["--bind-to", "core"]

        ring = {
            "OMPI_MCA_coll_tuned_use_dynamic_rules": "1",
            "OMPI_MCA_coll_tuned_allreduce_algorithm": "segmented_ring",
            "OMPI_MCA_coll_tuned_allreduce_algorithm_segmentsize": str(MIB),
        }
        ucx = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}
        huge_scratch_pages = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        return [
            Variant("stock", binding, _KEEP_SCRATCH),
            Variant("ring", binding, _KEEP_SCRATCH | ring),
            Variant("ucx", binding, _KEEP_SCRATCH | ring | ucx | huge_scratch_pages),
        ]


class Mpich(Library):
    name = "mpich"
    title = "MPICH"

    def launcher(self) -> list[str]:
        return ["mpirun.mpich"]

    def tuned_variants(self, ranks: int) -> list[Variant]:
        # MPICH yields by itself after MPIR_CVAR_POLLS_BEFORE_YIELD idle polls.
        binding = [] if ranks > usable_cores() else ["-bind-to", "core"]
        scatter = {
            "MPIR_CVAR_DEVICE_COLLECTIVES": "none",
            "MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM": "reduce_scatter_allgather",
        }
        return [
            Variant("stock", binding, _KEEP_SCRATCH),
            Variant("scatter", binding, _KEEP_SCRATCH | scatter),
        ]


ROUNDEL = Roundel()
OPEN_MPI = OpenMpi()
MPICH = Mpich()
LIBRARIES = (ROUNDEL, OPEN_MPI, MPICH)
