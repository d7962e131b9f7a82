"""A default group on PyTorch's own Gloo or NCCL, which ends with Roundel's generation."""

import concurrent.futures
import contextlib
import fcntl
import functools
import os
import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, Store, TCPStore

from roundel.common import basics, session
from roundel.common.exceptions import AbortedError
from roundel.common.objects import broadcast_object

_POLL_SECONDS = 0.02
# A dead peer's connections close a moment before the launcher's account of it arrives.
_ACCOUNT_SECONDS = 2
# How Gloo's errors begin, also inside another's text. They have no class of their own.
_GLOO_ERROR = re.compile(
    r"gloo/transport/|Gloo connectFullMesh failed|Application timeout caused pair closure"
)
# In which a set-up fails by itself once the store has closed, unless it waits for a connection.
_SET_UP_SECONDS = 1
_LIBUV_TAKES_LISTENERS = torch.__version__ >= "2.16"
_SIOCGIFADDR = 0x8915
_UNUSED_TAG = 0x7FFF_FFF0


def _listen() -> socket.socket:
    """Only on the interface at which the job's hosts reach this one: for local hosts, that is loopback."""
    interface = os.environ["GLOO_SOCKET_IFNAME"].split(",")[0]
    with contextlib.suppress(OSError), socket.socket() as probe:
        answer = fcntl.ioctl(probe, _SIOCGIFADDR, interface.encode().ljust(256, b"\0"))
        return socket.create_server((socket.inet_ntoa(answer[20:24]), 0), backlog=socket.SOMAXCONN)
    for address, _, _, scope, _, name in map(str.split, Path("/proc/net/if_inet6").read_text().splitlines()):
        if name == interface and scope != "20":  # Not a link-local one.
            host = socket.inet_ntop(socket.AF_INET6, bytes.fromhex(address))
            return socket.create_server((host, 0), family=socket.AF_INET6, backlog=socket.SOMAXCONN)
    raise ValueError(f"GLOO_SOCKET_IFNAME is {interface!r}, which has no address here; set it to another")


def _backends() -> Iterator[Any]:
    """PyTorch's own, of all groups."""
    for group in sorted(
        names := dict(dist.distributed_c10d._world.pg_names), key=names.__getitem__, reverse=True
    ):
        backends = (group._get_backend(device) for device in group._device_types)
        for backend in {id(each): each for each in backends}.values():
            if not type(backend).__module__.startswith("roundel."):
                yield backend


def _abort(backend: Any) -> None:
    if type(backend).__name__ != "ProcessGroupGloo":
        with contextlib.suppress(RuntimeError):
            (backend.abort if hasattr(backend, "abort") else backend._shutdown)()
        return
    # Gloo's abort() ends no wait. But a timeout closes all of a group's connections, which does.
    for peer in range(backend.size()):
        if peer != backend.rank():
            with contextlib.suppress(RuntimeError):
                backend.recv([torch.empty(1, device="cpu")], peer, _UNUSED_TAG).wait(
                    timedelta(milliseconds=1)
                )


def _is_failure_of_backend(error: BaseException | None) -> bool:
    if error is None:
        return False
    if isinstance(error, dist.DistError) or (
        isinstance(error, RuntimeError) and _GLOO_ERROR.search(str(error))
    ):
        return True
    return _is_failure_of_backend(error.__cause__ or error.__context__)


def _until_aborted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For a set-up that nothing can interrupt. If it outlasts the generation, its thread is left behind."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

    def work() -> None:
        try:
            with torch.cuda.device(gpu):
                future.set_result(function(*args, **kwargs))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="roundel-set-up", daemon=True).start()
    while not concurrent.futures.wait([future], _POLL_SECONDS).done:
        if (
            session.for_operation().is_aborted()
            and not concurrent.futures.wait([future], _SET_UP_SECONDS).done
        ):
            raise AbortedError("the workers have changed while a process group was being made")
    return future.result()


@contextlib.contextmanager
def _interruptible_set_up() -> Iterator[None]:
    """A new group waits for each peer to connect, until its timeout, and is not yet there to abort."""
    c10d: Any = dist.distributed_c10d
    plain = c10d._new_process_group_helper
    c10d._new_process_group_helper = functools.wraps(plain)(functools.partial(_until_aborted, plain))
    try:
        yield
    finally:
        c10d._new_process_group_helper = plain


class ForeignGroup:
    def __init__(self, backend: str) -> None:
        if backend == "nccl" and not torch.cuda.is_available():
            raise ValueError(
                'backend="nccl" needs a GPU, and this worker has none; use "gloo", or leave it out'
            )
        self._backend = backend
        self._server: TCPStore | None = None

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Makes the default group. Meanwhile, a thread aborts all groups if the generation ends."""
        if basics.size() == 1:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        if self._backend == "nccl":
            if not torch.cuda.is_initialized():
                torch.cuda.set_device(basics.local_rank() % torch.cuda.device_count())
            if session.for_operation().is_elastic():
                # PyTorch's watchdog would end a survivor's process, and a blocking set-up cannot be aborted.
                os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
                os.environ.setdefault("TORCH_NCCL_USE_COMM_NONBLOCKING", "1")
        is_done = threading.Event()
        watcher = threading.Thread(target=self._watch, args=(is_done,), name="roundel-watcher", daemon=True)
        store = self._make_store()
        watcher.start()
        try:
            with _interruptible_set_up():
                dist.init_process_group(
                    self._backend, store=store, rank=basics.rank(), world_size=basics.size()
                )
                yield
        finally:
            is_done.set()
            watcher.join()

    def _make_store(self) -> Store:
        if basics.size() == 1:
            return HashStore()
        address: Any = None
        if basics.rank() == 0:
            listener = _listen()
            address = listener.getsockname()[:2]
            # Apart from rank 0's client, so that the watcher can close it and so end all waits in it.
            self._server = TCPStore(
                address[0],
                address[1],
                is_master=True,
                wait_for_workers=False,
                master_listen_fd=listener.detach(),
                use_libuv=_LIBUV_TAKES_LISTENERS,
            )
        host, port = broadcast_object(address, 0, "roundel.store")
        store: Store = _until_aborted(TCPStore, host, port, timeout=timedelta(seconds=30))
        store.set_timeout(dist.constants.default_pg_timeout)
        return store

    def _watch(self, is_done: threading.Event) -> None:
        context = session.for_operation()
        while not is_done.wait(_POLL_SECONDS):
            if context.is_aborted():
                self._abort_all()
            elif self._backend == "nccl":
                for backend in _backends():
                    if hasattr(backend, "get_error") and (error := backend.get_error().name) != "SUCCESS":
                        context.abort(f"PyTorch's NCCL back end has failed with {error}".encode())

    def _abort_all(self) -> None:
        self._server = None
        # NCCL's aborts may wait for each other.
        threads = [threading.Thread(target=_abort, args=(each,), daemon=True) for each in _backends()]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def end_generation_for(self, error: BaseException) -> None:
        """A failure of the back end with no loss behind it, such as a timeout, is survived like one."""
        if not _is_failure_of_backend(error):
            return
        context, deadline = session.for_operation(), time.monotonic() + _ACCOUNT_SECONDS
        while not context.is_aborted() and time.monotonic() < deadline:
            time.sleep(0.001)
        if not context.is_aborted():
            context.abort(f"{type(error).__name__}: {error}".encode(errors="replace"))

    def abort(self) -> None:
        """Between calls. To destroy the groups in good order would wait for their work and their peers."""
        self._abort_all()
        c10d: Any = dist.distributed_c10d
        if self._backend == "nccl" and dist.is_initialized() and hasattr(c10d, "_abort_process_group"):
            c10d._abort_process_group()
