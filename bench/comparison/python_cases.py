"""PyTorch and TensorFlow on Roundel, beside torch.distributed on Gloo under torchrun, and beside Horovod."""

import dataclasses
import re
import shlex
import signal
import statistics
import tempfile
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from comparison.build_folder import ROOT
from comparison.case import Best, Case, Gauge, Point, Sample
from comparison.collective_cases import WorkloadCase
from comparison.failure import Failure
from comparison.job import Job
from comparison.layout import Layout
from comparison.libraries import ROUNDEL, Library, Variant
from comparison.processes import hold_descendant

STEP, KILL, JOIN = "time added to a step", "kill", "join"
BUSY = "/busy"  # Ends the name of a form that is timed beside busy processes.
PYTHON = str(ROOT / ".venv" / "bin" / "python")
PROGRAMS = ROOT / "bench" / "python"
# With no bytecode, each new worker would compile PyTorch, which takes three times as long as its import.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "PYTHONDONTWRITEBYTECODE": ""}


class Torchrun(Library):
    name = "gloo"
    title = "Gloo"

    def launcher(self) -> list[str]:
        return [PYTHON, "-m", "torch.distributed.run", "--local-addr=127.0.0.1"]

    def placement(self, layout: Layout) -> list[str]:
        return ["--master-addr=127.0.0.1", f"--nproc-per-node={layout.ranks}"]

    def version(self) -> str:
        return version_of("torch", PYTHON)


class Horovod(Library):
    """conda-forge's build, which has its own MPICH, PyTorch and TensorFlow."""

    name = "horovod"
    title = "Horovod"
    programs = ROOT / ".venv" / "horovod" / "bin"

    def launcher(self) -> list[str]:
        return [str(self.programs / "mpirun")]

    def placement(self, layout: Layout) -> list[str]:
        return ["-np", str(layout.ranks)]

    def version(self) -> str:
        return version_of("horovod", str(self.programs / "python"))


TORCHRUN = Torchrun()
HOROVOD = Horovod()


def version_of(package: str, python: str, purpose: str = "python-bench") -> str:
    if not Path(python).exists():
        raise Failure(f"{python} is missing. Run scripts/setup {purpose}.")
    return (
        Job([python, "-c", f"import importlib.metadata as m; print(m.version({package!r}))"], {})
        .run()
        .output.strip()
    )


@dataclass(frozen=True, kw_only=True)
class TorchCase(Case):
    sizes: Sequence[int]
    setup: str = "python-bench"

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return dataclasses.replace(self, sizes=sizes)

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        words = [
            str(PROGRAMS / "time_torch.py"),
            "gloo" if library is TORCHRUN else "horovod",
            *map(str, self.sizes),
        ]
        if library is ROUNDEL:
            return [Job(library.job(variant, self.layout, [PYTHON, *words]).arguments, ENVIRONMENT)]
        python = [str(HOROVOD.programs / "python")] if library is HOROVOD else []
        return [Job([*library.launcher(), *library.placement(self.layout), *python, *words], ENVIRONMENT)]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        output = jobs[0].run().output
        found = re.findall(r"result (\S+) (\d+) (\S+)", output)
        if len(found) != len(self.sizes) + 1:
            raise Failure(f"a job did not give all of its results:\n  {jobs[0]}\n{output}")
        return {
            Point(STEP) if form == "step" else Point(form, int(size)): Sample(float(time))
            for form, size, time in found
        }


@dataclass(frozen=True, kw_only=True)
class TensorFlowCase(TorchCase):
    """It has only the step."""

    sizes: Sequence[int] = ()

    def with_sizes(self, sizes: Sequence[int]) -> Case:
        return self

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        program = str(PROGRAMS / "time_tensorflow.py")
        if library is ROUNDEL:
            python = str(ROOT / ".venv" / "frameworks" / "bin" / "python")
            return [Job(library.job(variant, self.layout, [python, program]).arguments, ENVIRONMENT)]
        command = [
            *library.launcher(),
            *library.placement(self.layout),
            str(HOROVOD.programs / "python"),
            program,
        ]
        return [Job(command, ENVIRONMENT)]


@dataclass(frozen=True, kw_only=True)
class TorchBackendCase(WorkloadCase):
    """One program on each back end of torch.distributed. A job runs every form, to import PyTorch once."""

    # The sizes of each call, unless `sizes` has some. The other forms are training steps.
    call_sizes: Mapping[str, Sequence[int]]
    width: int  # Of the model's layers.
    sizes: Sequence[int] = ()
    setup: str = "test"

    def workloads(self) -> dict[Point, str]:
        workloads: dict[Point, str] = {}
        for form, name in self.forms.items():
            if sizes := self.call_sizes.get(form.removesuffix(BUSY)):
                workloads |= {Point(form, size): f"{name}:{size}" for size in self.sizes or sizes}
            else:
                workloads[Point(form)] = f"{name}:{self.width}"
        return workloads

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        """`roundel run` starts Gloo too, since torchrun would import PyTorch once more."""
        command = [PYTHON, str(PROGRAMS / "time_backend.py"), library.name, *self.workloads().values()]
        return [Job(ROUNDEL.job(variant, self.layout, command).arguments, ENVIRONMENT)]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        report = self.report(jobs[0])
        samples = {}
        for point, workload in self.workloads().items():
            seconds, *steps = report[workload]
            readings = dict(zip(("plain_step_seconds", "whole_step_seconds"), steps, strict=False))
            samples[point] = Sample(seconds, readings=readings)
        return samples

    def gauges(self, point: Point, best: Best, first: Best) -> list[Gauge]:
        """A back end that slowed the plain step would seem to add less. This ratio subtracts nothing."""
        if point.size is not None:
            return []
        ours, theirs = (
            statistics.median(best[library].readings("whole_step_seconds"))
            for library in (ROUNDEL, *self.rivals)
        )
        return [Gauge("whole step", theirs / ours, "x")]


class _Drill:
    """Takes a job from 2 hosts to 3, and kills a worker. Its generators yield to wait for output."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = ""
        self.samples: dict[Point, Sample] = {}
        self._read = 0

    def run(self) -> Iterator[None]:
        last = 0.0
        size, _, ended = yield from self._next_step()
        (self.folder / "join").touch()
        while size != 3:
            last = ended
            size, _, ended = yield from self._next_step()
        self.samples[Point(JOIN)] = Sample(ended - last)
        for _ in range(20):
            yield from self._next_step()
        hold_descendant(int(re.findall(r"worker (\d+)\n", self.output)[-1])).send_signal(signal.SIGKILL)
        killed, begun = time.monotonic(), 0.0
        while begun < killed:
            _, begun, ended = yield from self._next_step()
        self.samples[Point(KILL)] = Sample(ended - killed)
        (self.folder / "stop").touch()

    def _next_step(self) -> Generator[None, None, tuple[int, float, float]]:
        while not (step := re.compile(r"step (\d+) (\S+) (\S+)\n").search(self.output, self._read)):
            yield
        self._read = step.end()
        return int(step[1]), float(step[2]), float(step[3])


@dataclass(frozen=True, kw_only=True)
class TorchRecoveryCase(Case):
    setup: str = "python-bench"

    def jobs(self, library: Library, variant: Variant) -> list[Job]:
        """Shell scripts, for a folder in which the files `join` and `stop` will appear."""
        program = str(PROGRAMS / "elastic_torch.py")
        if library is ROUNDEL:
            hosts = "printf '127.0.0.%d:1\\n' 1 2; [ ! -e join ] || echo 127.0.0.3:1"
            words = [
                *library.launcher(),
                "--min-np=2",
                f"--host-discovery-script={hosts}",
                PYTHON,
                program,
                "roundel",
                "stop",
            ]
            return [Job(["sh", "-c", f"exec {shlex.join(words)}"], ENVIRONMENT)]
        # By default it would wait 30 s for more hosts each time.
        rendezvous = [
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:29400",
            "--rdzv-conf=last_call_timeout=1",
        ]
        # An agent that waits for its peers may not heed SIGTERM, and none would end its worker then.
        tied = ["setpriv", "--pdeathsig=KILL"]
        options = ["--nnodes=2:3", "--max-restarts=9", *rendezvous, "--no-python"]
        agent = shlex.join([*tied, *library.launcher(), *options, *tied, PYTHON, program, "torchrun", "stop"])
        script = f"{agent} & {agent} & until [ -e join ]; do sleep 0.1; done; {agent} & wait"
        # With a shared store, a host that joins waits for an address that the others do not send again.
        return [Job(["sh", "-c", script], {**ENVIRONMENT, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})]

    def measure(self, jobs: Sequence[Job]) -> dict[Point, Sample]:
        with tempfile.TemporaryDirectory() as folder:
            drill = _Drill(Path(folder))
            steps = drill.run()

            def watch(_launcher: int, output: bytes) -> None:
                drill.output = output.decode(errors="replace")
                next(steps, None)

            dataclasses.replace(jobs[0], arguments=["env", f"--chdir={folder}", *jobs[0].arguments]).run(
                watch=watch
            )
        if len(drill.samples) != 2:
            raise Failure(f"an elastic job ended early:\n  {jobs[0]}\n{drill.output[-4000:]}")
        return drill.samples
