"""The connection from a task to the driver. Both ends prove the job's secret, and then speak JSON."""

import contextlib
import json
import multiprocessing
import queue
import socket
import threading
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from typing import Any


class Channel:
    """One thread at a time may use it. Once the other end has gone, it raises EOFError or OSError."""

    def __init__(self, connected: socket.socket) -> None:
        self.own_address: str = connected.getsockname()[0]
        connected.settimeout(None)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._socket = connected
        self._connection = Connection(connected.dup().detach())

    def greet(self, secret: bytes, *, is_driver: bool) -> None:
        steps = (deliver_challenge, answer_challenge)
        for step in steps if is_driver else reversed(steps):
            step(self._connection, secret)

    def send(self, message: Any) -> None:
        self._connection.send_bytes(json.dumps(message).encode())

    def receive(self, timeout: float | None = None) -> Any:
        if not self._connection.poll(timeout):
            raise TimeoutError("no answer has come")
        return json.loads(self._connection.recv_bytes())

    def hang_up(self) -> None:
        """Any thread may call this. It ends a wait at either end."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
        self._socket.close()


class Reception:
    """Puts each task's channel and first message into `arrivals`. A stranger holds up nobody."""

    def __init__(self, host: str, secret: bytes) -> None:
        family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        self._server = socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
        self._secret = secret
        self._callers: list[tuple[Channel, threading.Thread]] = []
        self.port: int = self._server.getsockname()[1]
        self.arrivals: queue.Queue[tuple[Channel, Any] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Hangs up on all."""
        self._server.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._server.close()
        for channel, thread in self._callers:
            channel.hang_up()
            thread.join()
            channel.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                channel = Channel(self._server.accept()[0])
                thread = threading.Thread(target=self._admit, args=(channel,), daemon=True)
                self._callers.append((channel, thread))
                thread.start()

    def _admit(self, channel: Channel) -> None:
        try:
            channel.greet(self._secret, is_driver=True)
            self.arrivals.put((channel, channel.receive()))
        except (EOFError, OSError, AssertionError, multiprocessing.AuthenticationError):
            channel.hang_up()
