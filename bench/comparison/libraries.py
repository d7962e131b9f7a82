"""The libraries that are compared, and how each is launched."""

import math
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from comparison.build_folder import BUILD, bench_program
from comparison.hosts import REMOTE_SHELL
from comparison.job import Job
from comparison.layout import HEAD_ADDRESS, Layout


@dataclass(frozen=True)
class Variant:
    """One configuration of a library."""

    name: str
    options: Sequence[str] = ()  # For its launcher.
    environment: Mapping[str, str] = field(default_factory=dict)
    # The sizes at which it can be the fastest, so that no time goes into the others.
    least_bytes: float = 0
    most_bytes: float = math.inf

    def suits(self, size: int) -> bool:
        return self.least_bytes <= size <= self.most_bytes


DEFAULTS = Variant("defaults")


class Library(ABC):
    name: str  # In file names and JSON.
    title: str
    tagging: Variant  # Puts the rank before each line of output.
    last_words: bytes | None = None

    @abstractmethod
    def launcher(self) -> list[str]: ...

    @abstractmethod
    def placement(self, layout: Layout) -> list[str]:
        """The options, besides -np, without which the ranks would not start there."""

    def job(self, variant: Variant, layout: Layout, command: Sequence[str]) -> Job:
        options = [*variant.options, *self.placement(layout), "-np", str(layout.ranks)]
        search_path = {"PATH": f"{REMOTE_SHELL}:{os.environ['PATH']}"} if layout.addresses else {}
        return Job(
            [*self.launcher(), *options, *command], {**variant.environment, **search_path}, self.last_words
        )

    def timing_program(self) -> str:
        return bench_program(f"time_{self.name}")

    def version(self) -> str:
        output = Job([self.launcher()[0], "--version"], {}).run().output
        number = re.search(r"\d+(\.\d+)+", output)
        return number[0] if number else output.strip()


class Roundel(Library):
    name = "roundel"
    title = "Roundel"
    tagging = DEFAULTS

    def launcher(self) -> list[str]:
        return [os.environ.get("BENCH_ROUNDEL", str(BUILD / "bin" / "roundel")), "run"]

    def placement(self, layout: Layout) -> list[str]:
        return ["-H", layout.host_list] if layout.addresses else []


class PassiveRoundel(Roundel):
    """With a wait that sleeps at once."""

    name = "passive"
    title = "Roundel, passive"

    def launcher(self) -> list[str]:
        return ["env", "ROUNDEL_WAIT_POLICY=passive", *super().launcher()]

    def timing_program(self) -> str:
        return ROUNDEL.timing_program()

    def version(self) -> str:
        return ROUNDEL.version()


class OpenMpi(Library):
    name = "openmpi"
    title = "Open MPI"
    tagging = Variant("tagged", ["--tag-output"])

    def launcher(self) -> list[str]:
        return ["mpirun.openmpi", "--allow-run-as-root"]

    def placement(self, layout: Layout) -> list[str]:
        if layout.addresses:
            return ["-H", layout.host_list, "--mca", "plm_rsh_no_tree_spawn", "1"]
        # From 32 ranks it would start them from several threads, after which 4.1.4 often never exits.
        one_thread = ["--mca", "odls_base_cutoff", str(layout.ranks + 1)] if layout.ranks >= 32 else []
        return [*(["--oversubscribe"] if layout.crowded else []), *one_thread]


class Mpich(Library):
    name = "mpich"
    title = "MPICH"
    tagging = Variant("tagged", ["-prepend-pattern", "[%r]<stdout>:"])
    last_words = b"result "  # Over TCP, 4.0.2 now and then never returns from MPI_Finalize.

    def launcher(self) -> list[str]:
        return ["mpirun.mpich"]

    def placement(self, layout: Layout) -> list[str]:
        if not layout.addresses:
            return []
        remote_shell = ["-launcher", "ssh", "-launcher-exec", str(REMOTE_SHELL / "ssh")]
        return ["-hosts", layout.host_list, "-localhost", HEAD_ADDRESS, *remote_shell]


ROUNDEL = Roundel()
PASSIVE = PassiveRoundel()
OPEN_MPI = OpenMpi()
MPICH = Mpich()
LIBRARIES = (ROUNDEL, OPEN_MPI, MPICH)
