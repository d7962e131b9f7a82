"""The driver's side of the Spark stage whose tasks hold a job's agents."""

import queue
import secrets
import time
from collections import defaultdict
from typing import Any

import pyspark

from roundel.spark import gpus
from roundel.spark.channel import Channel, Reception
from roundel.spark.task import Task, in_brackets


class Stage:
    """It starts at once. Call finish() or abandon(), once."""

    def __init__(self, spark: Any, tasks: int, key: bytes, call: bytes, python: str | None) -> None:
        settings, secret = spark.getConf(), secrets.token_bytes(32)
        host = settings.get("spark.driver.host")
        self.shares_gpus = False  # Known once the agents have started.
        self._spark = spark
        self._tasks = tasks
        self._tag = f"roundel-{secrets.token_hex(8)}"
        self._results: list[tuple[int, bytes]] = []
        self._failure: RuntimeError | None = None
        self._reception = Reception(settings.get("spark.driver.bindAddress", host), secret)
        task = Task((host, self._reception.port), secret, key, call, python)
        self._thread = pyspark.InheritableThread(target=self._run, args=(task,), daemon=True)
        self._thread.start()

    def start_agents(self, timeout: float, *, uses_gpus: bool) -> str:
        """Waits for all tasks, and gives the text of a hostfile."""
        deadline = time.monotonic() + timeout
        hosts: dict[str, list[tuple[Channel, Any]]] = defaultdict(list)
        for _, (channel, report) in sorted(self._await_tasks(timeout).items()):
            hosts[report["address"]].append((channel, report))
        lines = []
        try:
            for address, tasks in hosts.items():
                given: list[list[str]] = [report["gpus"] if uses_gpus else [] for _, report in tasks]
                self.shares_gpus |= gpus.are_shared(given)
                tasks[0][0].send(gpus.variables_for(address, given))
            for address, tasks in hosts.items():
                port = tasks[0][0].receive(max(deadline - time.monotonic(), 10))
                lines.append(f"{in_brackets(address)} slots={len(tasks)} port={port}\n")
        except TimeoutError:
            raise TimeoutError(
                f"the agent on {address} has not started in time; see the executors' logs, or raise "
                "start_timeout"
            ) from None
        except (EOFError, OSError):
            raise RuntimeError(
                "a Spark task ended before its agent had started; see the executors' logs"
            ) from None
        return "".join(lines)

    def finish(self) -> dict[int, bytes]:
        """Lets the tasks end, and gives the results by rank."""
        self._reception.close()
        self._thread.join()
        if self._failure is not None:
            raise self._failure
        return dict(self._results)

    def abandon(self) -> None:
        self._reception.close()
        # Those that run end by themselves, and clear up. Others may still be waiting for a core.
        self._thread.join(2)
        while self._thread.is_alive():
            self._spark.cancelJobsWithTag(self._tag)
            self._thread.join(1)

    def _run(self, task: Task) -> None:
        try:
            self._spark.addJobTag(self._tag)
            indices = self._spark.parallelize(range(self._tasks), self._tasks)
            self._results = indices.mapPartitionsWithIndex(task).collect()
        except Exception as error:
            self._failure = RuntimeError(f"Spark's tasks for the job have failed: {error}")
            self._reception.arrivals.put(self._failure)

    def _await_tasks(self, timeout: float) -> dict[int, tuple[Channel, Any]]:
        deadline = time.monotonic() + timeout
        arrived: dict[int, tuple[Channel, Any]] = {}
        while len(arrived) < self._tasks:
            try:
                arrival = self._reception.arrivals.get(timeout=max(deadline - time.monotonic(), 0))
            except queue.Empty:
                raise TimeoutError(
                    f"after {timeout:g} s Spark is running {len(arrived)} of the job's {self._tasks} tasks, "
                    "and all must run at once; lower num_proc, add executors, or raise start_timeout"
                ) from None
            if isinstance(arrival, Exception):
                raise arrival
            arrived[arrival[1]["index"]] = arrival
        return arrived
