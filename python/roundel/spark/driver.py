"""Runs a function as a job whose hosts Spark chooses. The launcher runs beside Spark's driver."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeVar

import cloudpickle
import pyspark

from roundel.command import PROGRAM
from roundel.runner.launcher import launched
from roundel.spark import gpus
from roundel.spark.stage import Stage
from roundel.spark.task import WORKER_COMMAND

T = TypeVar("T")


def active_spark() -> Any:
    spark = pyspark.SparkContext._active_spark_context
    if spark is None:
        raise RuntimeError(
            "there is no active SparkContext; make one first, as with SparkSession.builder.getOrCreate(). "
            "Spark Connect has none"
        )
    return spark


def run(
    fn: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int | None = None,
    start_timeout: float | None = None,
    use_mpi: bool | None = None,
    use_gloo: bool | None = None,
    extra_mpi_args: str | None = None,
    env: Mapping[str, str] | None = None,
    stdout: TextIO | None = None,
    stderr: TextIO | None = None,
    verbose: int = 1,
    nics: Iterable[str] | None = None,
    prefix_output_with_timestamp: bool = False,
    executable: str | None = None,
) -> list[T]:
    """Calls `fn` in a worker for each of `num_proc` tasks, and gives the results in the order of the ranks.

    Raises TimeoutError if Spark does not run all tasks at once in time, and RuntimeError if the job fails.
    """
    spark = active_spark()
    # Late, since the launcher expects init() of a worker that has loaded the library.
    from roundel.common import arguments

    count = arguments.count_of("num_proc", spark.defaultParallelism if num_proc is None else num_proc)
    timeout = start_timeout or float(os.environ.get("HOROVOD_SPARK_START_TIMEOUT", 600))
    # The workers have their executor's variables, and of the driver's only these.
    variables = {name: value for name, value in os.environ.items() if name.startswith("HOROVOD_")}
    variables |= {name: str(value) for name, value in (env or {}).items()}
    flags = [f"--num-proc={count}", f"--start-timeout={min(max(int(timeout), 30), 86_400)}"]
    flags += [word for name in variables if name.endswith("_VISIBLE_DEVICES") for word in ("-x", name)]
    flags += [f"--network-interfaces={nics if isinstance(nics, str) else ','.join(nics)}"] if nics else []
    flags += ["--prefix-output-with-timestamp"] if prefix_output_with_timestamp else []
    flags += ["--verbose"] if verbose > 1 else []
    call = cloudpickle.dumps((fn, args, kwargs or {}))

    with tempfile.TemporaryDirectory() as folder:
        key, hostfile = Path(folder, "key"), Path(folder, "hosts")
        subprocess.run([PROGRAM, "keygen", key], capture_output=True, check=True)
        flags += ["--agents", f"--key={key}", f"--hostfile={hostfile}"]
        stage = Stage(spark, count, key.read_bytes(), call, executable)
        try:
            hostfile.write_text(stage.start_agents(timeout, uses_gpus=gpus.VISIBLE not in variables))
            if stage.shares_gpus:
                warnings.warn(gpus.SHARING_ADVICE, RuntimeWarning, stacklevel=2)
            _launch(flags, variables, stdout or sys.stdout, stderr or sys.stderr)
        except BaseException as error:
            stage.abandon()
            if stage.shares_gpus and isinstance(error, RuntimeError):
                raise RuntimeError(f"{error}\nIf a GPU was the cause: {gpus.SHARING_ADVICE}") from None
            raise
        results = stage.finish()
    if missing := [rank for rank in range(count) if rank not in results]:
        raise RuntimeError(f"rank {missing[0]} exited with status 0 before the function had returned")
    return [pickle.loads(results[rank]) for rank in range(count)]


def _launch(flags: list[str], variables: dict[str, str], stdout: TextIO, stderr: TextIO) -> None:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    # Every host has the root directory.
    with launched([*flags, "--", *WORKER_COMMAND], env=variables, cwd="/", **pipes) as launcher:
        assert launcher.stdout is not None
        errors = threading.Thread(target=_copy, args=(launcher.stderr, stderr), daemon=True)
        errors.start()
        _copy(launcher.stdout, stdout)
        errors.join()


def _copy(lines: Iterable[bytes], stream: TextIO) -> None:
    for line in lines:
        stream.write(line.decode(errors="replace"))
        stream.flush()
