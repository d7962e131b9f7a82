"""The connection from a task to the driver. Both ends prove the job's secret, and then speak JSON."""

import contextlib
import json
import multiprocessing
import queue
import socket
import threading
import time
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any

HANDSHAKE_TIMEOUT = 60.0


class Channel:
    """One thread at a time may use it. Once the other end has gone, it raises EOFError or OSError."""

    def __init__(self, connected: socket.socket) -> None:
        self.own_address: str = connected.getsockname()[0]
        connected.settimeout(None)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = connected
        self._connection = Connection(connected.dup().detach())
        self._closing = threading.Lock()  # Or else hang_up() could hit a descriptor that has been reused.

    def greet(self, secret: bytes, *, is_driver: bool, timeout: float = HANDSHAKE_TIMEOUT) -> None:
        """Raises an OSError if it fails. The timeout is for all of it, however the other end's bytes come."""
        steps, deadline = (deliver_challenge, answer_challenge), time.monotonic() + timeout
        timer = threading.Timer(timeout, self.hang_up)
        timer.start()
        try:
            for step in steps if is_driver else reversed(steps):
                step(self._connection, secret)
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

    A stranger holds up nobody, and is dropped after `timeout`.
    """

    def __init__(self, host: str, secret: bytes, timeout: float = HANDSHAKE_TIMEOUT) -> None:
        family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        self._server = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        self._secret = secret
        self._timeout = timeout
        self._callers: list[tuple[Channel, threading.Thread]] = []
        self.port: int = self._server.getsockname()[1]
        self.arrivals: queue.Queue[tuple[Channel, Any] | Exception] = queue.Queue()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Hangs up on all. Nothing in `arrivals` counts after this."""
        self._server.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._server.close()
        for channel, thread in self._callers:
            channel.hang_up()
            thread.join()
            channel.close()

    def _accept(self) -> None:
        try:
            while True:
                with contextlib.suppress(ConnectionError):  # That caller has gone already.
                    channel = Channel(self._server.accept()[0])
                    thread = threading.Thread(target=self._admit, args=(channel,), daemon=True)
                    thread.start()
                    self._callers.append((channel, thread))
        except (OSError, RuntimeError) as error:
            self.arrivals.put(
                RuntimeError(
                    f"the driver cannot accept the connections of Spark's tasks: {error}. Each task takes "
                    "two of its open files and, at first, two threads; see its limits with `ulimit -a`"
                )
            )

    def _admit(self, channel: Channel) -> None:
        try:
            channel.greet(self._secret, is_driver=True, timeout=self._timeout)
            self.arrivals.put((channel, channel.receive(self._timeout)))
        except (EOFError, OSError):
            channel.close()
