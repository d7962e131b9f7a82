"""The connection from a task to the driver. Both ends prove the job's secret, and then speak JSON."""

import contextlib
import functools
import json
import multiprocessing
import queue
import resource
import socket
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

HANDSHAKE_TIMEOUT = 60.0
_MOST_STRANGERS = 256
_TIME_TO_PROVE = 0.5  # While others wait for a caller's place.


class Channel:
    """One thread at a time may use it. Once the other end has gone, it raises EOFError or OSError."""

    def __init__(self, connected: socket.socket) -> None:
        self.own_address: str = connected.getsockname()[0]
        connected.settimeout(None)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = connected
        self._connection = Connection(connected.dup().detach())
        self._closing = threading.Lock()  # Or else hang_up() could hit a descriptor that has been reused.

    def greet(
        self,
        secret: bytes,
        *,
        is_driver: bool,
        timeout: float = HANDSHAKE_TIMEOUT,
        on_proof: Callable[[], None] = lambda: None,
    ) -> None:
        """Raises an OSError if it fails. The timeout is for all of it, however the other end's bytes come."""
        steps, deadline = (deliver_challenge, answer_challenge), time.monotonic() + timeout
        timer = threading.Timer(timeout, self.hang_up)
        timer.start()
        try:
            for step in steps if is_driver else reversed(steps):
                step(self._connection, secret)
                if step is deliver_challenge:
                    on_proof()
        except (EOFError, OSError, AssertionError, multiprocessing.AuthenticationError) as error:
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the handshake has not ended after {timeout:g} s") from None
            raise ConnectionError(f"the handshake has failed: {str(error) or 'the peer hung up'}") from None
        finally:
            timer.cancel()
            timer.join()

    def send(self, message: Any) -> None:
        self._connection.send_bytes(json.dumps(message).encode())

    def receive(self, timeout: float | None = None) -> Any:
        if not self._connection.poll(timeout):
            raise TimeoutError("no answer has come")
        return json.loads(self._connection.recv_bytes())

    def hang_up(self) -> None:
        """Any thread may call this. It ends a wait at either end."""
        with self._closing, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with self._closing:
            self._connection.close()
            self._socket.close()


class Reception:
    """Puts each task's channel and first message into `arrivals`, or an error if it can accept no more.

    A stranger is dropped after `timeout`, or sooner to make room, so strangers hold a quarter of the
    process's descriptors at most.
    """

    def __init__(self, host: str, secret: bytes, timeout: float = HANDSHAKE_TIMEOUT) -> None:
        family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        self._server = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        self._secret = secret
        self._timeout = timeout
        self._most_strangers = min(_MOST_STRANGERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8 or 1)
        self._changed = threading.Condition()  # Guards the next two.
        self._callers: dict[Channel, threading.Thread] = {}
        self._strangers: dict[Channel, float] = {}  # Since when; the oldest first.
        self.port: int = self._server.getsockname()[1]
        self.arrivals: queue.Queue[tuple[Channel, Any] | Exception] = queue.Queue()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Hangs up on all. Nothing in `arrivals` counts after this."""
        self._server.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._server.close()
        with self._changed:
            callers = list(self._callers.items())
        for channel, thread in callers:
            channel.hang_up()
            thread.join()
            channel.close()

    def _accept(self) -> None:
        try:
            while True:
                with contextlib.suppress(ConnectionError):  # That caller has gone already.
                    connected = self._server.accept()[0]
                    with self._changed:
                        self._make_room()
                        channel = Channel(connected)
                        thread = threading.Thread(target=self._admit, args=(channel,), daemon=True)
                        thread.start()
                        self._callers[channel] = thread
                        self._strangers[channel] = time.monotonic()
        except (OSError, RuntimeError) as error:
            self.arrivals.put(
                RuntimeError(
                    f"the driver cannot accept the connections of Spark's tasks: {error}. Each task takes "
                    "two of its open files and, at first, two threads; see its limits with `ulimit -a`"
                )
            )

    def _make_room(self) -> None:
        while len(self._strangers) >= self._most_strangers:
            oldest, since = next(iter(self._strangers.items()))
            left = since + _TIME_TO_PROVE - time.monotonic()
            if left <= 0:
                oldest.hang_up()
            self._changed.wait(left if left > 0 else None)

    def _admit(self, channel: Channel) -> None:
        try:
            on_proof = functools.partial(self._forget_stranger, channel)
            channel.greet(self._secret, is_driver=True, timeout=self._timeout, on_proof=on_proof)
            self.arrivals.put((channel, channel.receive(self._timeout)))
        except (EOFError, OSError, RuntimeError, ValueError):
            channel.close()
            self._forget_stranger(channel)
            with self._changed:
                del self._callers[channel]

    def _forget_stranger(self, channel: Channel) -> None:
        with self._changed:
            self._strangers.pop(channel, None)
            self._changed.notify()
