"""The connection from a task to the driver."""

import contextlib
import os
import resource
import socket
import subprocess
import sys
import textwrap

import pytest

from harness.waiting import wait_until
from roundel.spark.channel import Channel, Reception


def call(port):
    return contextlib.closing(Channel(socket.create_connection(("127.0.0.1", port))))


def test_the_driver_admits_only_its_tasks():
    with (
        contextlib.closing(Reception("127.0.0.1", b"secret")) as reception,
        call(reception.port),
        call(reception.port) as stranger,
        call(reception.port) as task,
    ):
        with pytest.raises(ConnectionError, match="digest sent was rejected"):
            stranger.greet(b"guess", is_driver=False)
        task.greet(b"secret", is_driver=False)
        task.send("task")
        assert reception.arrivals.get(timeout=30)[1] == "task"
        assert reception.arrivals.empty()


@pytest.mark.parametrize("said", [b"", b"\0\0\0\x10half"])
def test_the_driver_drops_a_caller_that_falls_silent(said):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    with contextlib.closing(Reception("127.0.0.1", b"secret", timeout=0.1)) as reception:
        before = descriptors()
        with socket.create_connection(("127.0.0.1", reception.port), timeout=30) as caller:
            caller.sendall(said)
            while caller.recv(100):
                pass
        wait_until(lambda: descriptors() <= before, lambda: "the caller's descriptors to be closed", 30)
        assert reception.arrivals.empty()


def test_the_driver_admits_a_task_beside_more_strangers_than_it_may_have_descriptors():
    source = """
        import resource, sys
        from roundel.spark.channel import Reception
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        reception = Reception("127.0.0.1", b"secret", timeout=600)
        print(reception.port, flush=True)
        print(reception.arrivals.get(timeout=60)[1])
        reception.close()
    """
    with contextlib.ExitStack() as stack:
        command = [sys.executable, "-c", textwrap.dedent(source)]
        driver = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        port = int(driver.stdout.readline())
        for index in range(40):  # Each takes two.
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(bytes(index % 3))
        task = stack.enter_context(call(port))
        task.greet(b"secret", is_driver=False)
        task.send("task")
        assert driver.stdout.read() == "task\n"


def test_a_task_gives_up_on_a_silent_driver():
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        call(server.getsockname()[1]) as task,
        pytest.raises(TimeoutError, match=r"handshake has not ended after 0\.1 s"),
    ):
        task.greet(b"secret", is_driver=False, timeout=0.1)


def test_a_driver_that_can_accept_no_more_says_so():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.closing(Reception("127.0.0.1", b"secret")) as reception, socket.socket() as caller:
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            caller.connect_ex(("127.0.0.1", reception.port))
            error = reception.arrivals.get(timeout=30)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert "cannot accept the connections of Spark's tasks: [Errno 24]" in str(error)
