"""What runs in each of Spark's tasks. A task holds one worker's share of its host.

The first task of a host also runs the agent there, so the workers have that task's directory and variables.
"""

import contextlib
import ctypes
import json
import os
import pickle
import re
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from roundel.command import PROGRAM
from roundel.spark.channel import Channel
from roundel.spark.gpus import get_available_devices

__all__ = ["WORKER_COMMAND", "Task", "get_available_devices", "in_brackets"]

# The same words for every host, which finds its own values in its agent's variables.
WORKER_COMMAND = (
    "/bin/sh",
    "-c",
    'cd "$ROUNDEL_SPARK_DIRECTORY" && exec "$ROUNDEL_SPARK_PYTHON" -m roundel.spark.worker',
)
_PR_SET_PDEATHSIG = 1
_CONNECT_TIMEOUT = 60
_RETRIES = 4


@dataclass(frozen=True)
class Task:
    driver: tuple[str, int]
    secret: bytes
    key: bytes
    call: bytes
    python: str | None

    def __call__(self, index: int, rows: object) -> list[tuple[int, bytes]]:
        """Gives the results of this host's ranks, if it has run the agent."""
        with contextlib.ExitStack() as stack:
            channel = self._connect(stack)
            channel.send({"index": index, "address": channel.own_address, "gpus": get_available_devices()})
            try:
                of_agent, of_workers = channel.receive()
            except EOFError:
                return []
            return self._serve_host(channel, of_agent, of_workers)

    def _connect(self, stack: contextlib.ExitStack) -> Channel:
        try:
            # A driver with a crowd of callers hangs up on those that are slow to prove the secret.
            for _ in range(_RETRIES):
                with contextlib.suppress(ConnectionError):
                    return self._greet(stack)
            return self._greet(stack)
        except OSError as error:
            raise ConnectionError(
                f"the driver does not answer at {self.driver[0]}, port {self.driver[1]}: {error}. Either the "
                "job has ended, or spark.driver.host or a firewall is in the way"
            ) from None

    def _greet(self, stack: contextlib.ExitStack) -> Channel:
        channel = Channel(socket.create_connection(self.driver, _CONNECT_TIMEOUT))
        stack.callback(channel.close)
        channel.greet(self.secret, is_driver=False)
        return channel

    def _serve_host(
        self, channel: Channel, of_agent: dict[str, str], of_workers: list[dict[str, str]]
    ) -> list[tuple[int, bytes]]:
        """Takes the agent's further variables, and those of each local rank."""
        # Spark clears its own folders, also after it has killed a task.
        scratch = os.environ.get("SPARK_LOCAL_DIRS", "").partition(",")[0] or None
        with tempfile.TemporaryDirectory(prefix="roundel-spark-", dir=scratch) as folder:
            Path(folder, "key").write_bytes(self.key)
            Path(folder, "key").chmod(0o600)
            path = [] if self.python else sys.path
            Path(folder, "call").write_bytes(pickle.dumps(path) + self.call)
            Path(folder, "variables").write_text(json.dumps(of_workers))
            variables = of_agent | {
                "ROUNDEL_SPARK_DIRECTORY": os.getcwd(),
                "ROUNDEL_SPARK_PYTHON": self.python or sys.executable,
                "ROUNDEL_SPARK_FOLDER": folder,
            }
            with _agent(channel.own_address, len(of_workers), Path(folder, "key"), variables) as port:
                channel.send(port)
                with contextlib.suppress(EOFError):
                    channel.receive()
            return [(int(file.suffix[1:]), file.read_bytes()) for file in Path(folder).glob("result.*")]


def in_brackets(address: str) -> str:
    return f"[{address}]" if ":" in address else address


@contextlib.contextmanager
def _agent(address: str, slots: int, key: Path, variables: dict[str, str]) -> Iterator[int]:
    """Gives its port. It ends with this process, however that ends."""
    prctl = ctypes.CDLL(None).prctl
    with subprocess.Popen(
        [PROGRAM, "agent", f"--listen={in_brackets(address)}:0", f"--key={key}", f"--slots={slots}"],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    ) as agent:
        assert agent.stderr is not None
        try:
            said = b""
            while not (listening := re.search(rb"listening on \S+:(\d+)", said)):
                if not (line := agent.stderr.readline()):
                    raise RuntimeError(
                        f"the agent on {address} did not start: {said.decode(errors='replace')}"
                    )
                said += line
            yield int(listening[1])
        finally:
            agent.send_signal(signal.SIGINT)
            agent.communicate()
