"""Runs a function as a job."""

import base64
import pickle
import secrets
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle

from roundel.runner.launcher import launched

__all__ = ["run"]

T = TypeVar("T")


def run(
    func: Callable[..., T],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    num_proc: int = 1,
    min_num_proc: int | None = None,
    max_num_proc: int | None = None,
    slots: int | None = None,
    reset_limit: int | None = None,
    cooldown_range: Sequence[int] | None = None,
    hosts: str | None = None,
    hostfile: str | None = None,
    host_discovery_script: str | None = None,
    start_timeout: int | None = None,
    ssh_port: int | None = None,
    ssh_identity_file: str | None = None,
    disable_cache: bool | None = None,
    output_filename: str | None = None,
    verbose: int | None = None,
    use_gloo: bool | None = None,
    use_mpi: bool | None = None,
    mpi_args: str | None = None,
    network_interface: str | None = None,
    network_interfaces: Iterable[str] | None = None,
    executable: str | None = None,
    np: int | None = None,
    min_np: int | None = None,
    max_np: int | None = None,
) -> list[T]:
    """Calls `func` in each worker, and gives the results in the order of the ranks.

    The arguments are `horovodrun`'s flags. An elastic job gives the results of its first `min_num_proc`
    ranks.
    Raises ValueError for bad arguments, and RuntimeError if the job fails.
    """
    if hosts is not None and hostfile is not None:
        raise ValueError("`hosts` and `hostfile` exclude each other; drop one")
    if use_gloo and use_mpi:
        raise ValueError("`use_gloo` and `use_mpi` exclude each other; neither has any effect")
    num_proc = _renamed("np", np, "num_proc", num_proc)
    min_num_proc = _renamed("min_np", min_np, "min_num_proc", min_num_proc)
    max_num_proc = _renamed("max_np", max_np, "max_num_proc", max_num_proc)
    interfaces = _renamed("network_interface", network_interface, "network_interfaces", network_interfaces)
    options = {
        "num-proc": num_proc,
        "min-np": min_num_proc,
        "max-np": max_num_proc,
        "slots-per-host": slots,
        "reset-limit": reset_limit,
        "hosts": hosts,
        "hostfile": hostfile,
        "host-discovery-script": host_discovery_script,
        "start-timeout": start_timeout,
        "ssh-port": ssh_port,
        "ssh-identity-file": ssh_identity_file,
        "output-filename": output_filename,
        "network-interfaces": interfaces
        if isinstance(interfaces, str | None)
        else ",".join(interfaces) or None,
    }
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    flags += ["--verbose"] if verbose else []
    flags += ["--blacklist-cooldown-range", *map(str, cooldown_range)] if cooldown_range else []
    results = _launch(flags, executable or sys.executable, cloudpickle.dumps((func, args, kwargs or {})))
    wanted = min_num_proc or num_proc
    if missing := [rank for rank in range(wanted) if rank not in results]:
        raise RuntimeError(f"rank {missing[0]} exited with status 0 before the function had returned")
    return [pickle.loads(results[rank]) for rank in range(wanted)]


def _renamed(old: str, old_value: Any, new: str, new_value: T) -> T:
    if old_value is None:
        return new_value
    warnings.warn(f"`{old}` is deprecated; use `{new}`", DeprecationWarning, stacklevel=3)
    value: T = old_value
    return value


def _launch(flags: list[str], python: str, call: bytes) -> dict[int, bytes]:
    mark = f"roundel-result-{secrets.token_hex(8)}:".encode()
    with tempfile.TemporaryDirectory() as folder:
        # Another environment has packages of its own, and needs only the script's folder.
        path = sys.path if python == sys.executable else sys.path[:1]
        Path(folder, "call").write_bytes(pickle.dumps((mark, path)) + call)
        words = [*flags, f"--stdin-file={folder}/call", "--", python, "-m", "roundel.runner.worker"]
        with launched(words, stdout=subprocess.PIPE) as launcher:
            assert launcher.stdout is not None
            return _sift(launcher.stdout, mark)


def _sift(lines: Iterable[bytes], mark: bytes) -> dict[int, bytes]:
    """Gives each rank's result, and shows the rest of the output."""
    pieces: dict[bytes, list[bytes]] = defaultdict(list)
    results = {}
    for line in lines:
        text, is_marked, rest = line.partition(mark)
        if not is_marked or not text.endswith(b"<stdout>:"):
            print(text.decode(errors="replace").removesuffix("\n"), flush=True)
        if not is_marked:
            continue
        rank, _, piece = rest.strip().partition(b":")
        pieces[rank].append(base64.b64decode(piece))
        if not piece:
            results[int(rank)] = b"".join(pieces.pop(rank))
    return results
