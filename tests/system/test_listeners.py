"""Every socket at which a job listens, beside more clients than its process may have descriptors."""

import contextlib
import os
import re
import resource
import socket
import ssl
import threading
import urllib.request
from pathlib import Path

import pytest

from harness import wait_until
from harness.elastic import ElasticJob

LIMIT = 192
LOW_LIMIT = ["prlimit", f"--nofile={LIMIT}:{LIMIT}"]
TCP_LISTEN, UNIX_LISTEN = "0A", "00010000"


def client_hello():
    said = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), said, server_hostname="roundel").do_handshake()
    return said.read()


def listeners_of(processes):
    """Their addresses, from the kernel, so that a new kind of listener is tested too."""
    files = set()
    for link in (each for process in processes for each in Path(f"/proc/{process.pid}/fd").iterdir()):
        with contextlib.suppress(FileNotFoundError):
            files.add(os.readlink(link))
    found = []
    for row in map(str.split, Path("/proc/net/tcp").read_text().splitlines()):
        if row[3] == TCP_LISTEN and f"socket:[{row[9]}]" in files:
            host, port = row[1].split(":")
            found.append((socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16)))
    for row in map(str.split, Path("/proc/net/unix").read_text().splitlines()):
        if row[3] == UNIX_LISTEN and f"socket:[{row[6]}]" in files:
            found.append("\0" + row[7][1:])
    return sorted(set(found), key=str)


@contextlib.contextmanager
def crowd(addresses):
    """At each address, clients that are idle, that send a byte at a time, or that stall in a handshake."""
    hello, slow, is_over = client_hello(), [], threading.Event()

    def drip():
        for index in range(len(hello)):
            for client, text in slow:
                with contextlib.suppress(OSError):
                    client.send(text[index : index + 1])
            if is_over.wait(0.2):
                return

    with contextlib.ExitStack() as stack:
        for address in addresses:
            is_tcp = isinstance(address, tuple)
            for index in range(LIMIT + 8):
                client = stack.enter_context(socket.socket(socket.AF_INET if is_tcp else socket.AF_UNIX))
                client.connect(address)
                if index % 2:
                    slow.append((client, hello if is_tcp else (1000).to_bytes(len(hello), "little")))
                elif is_tcp and index % 4 == 0:
                    with contextlib.suppress(OSError):
                        client.sendall(hello)
        dripper = threading.Thread(target=drip)
        dripper.start()
        stack.callback(dripper.join)
        stack.callback(is_over.set)
        yield


@pytest.fixture(autouse=True)
def many_descriptors():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def test_every_listener_serves_while_a_crowd_is_connected(roundel, daemons):
    agents = [daemons.start(host, "--slots", 2, prefix=LOW_LIMIT) for host in ("127.0.0.1", "127.0.0.2")]
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        flags = [*daemons.flags(), "--min-np", 2, "--metrics-port", port]
        # Each worker must ask its agent for its variables.
        job = ElasticJob(roundel, *flags, wrapper="unset ROUNDEL_AGENT", prefix=LOW_LIMIT)
        job.await_size(2)
    processes = [process for each in (job, *agents) for process in each.job.processes()]
    addresses = listeners_of(processes)
    kinds = [
        "tcp" if isinstance(each, tuple) else re.match(r"\0(\w+(-\w+(?=/))?)", each)[1] for each in addresses
    ]
    # Metrics and status; on each host the standing agent, the links, the workers and their variables.
    assert sorted(kinds) == [*["roundel"] * 2, "roundel-job", *["roundel-variables"] * 2, *["tcp"] * 5]

    with crowd(addresses):
        next(process for process in processes if process.name == "elastic_samples").kill()
        job.await_size(2)
        assert roundel.run(*daemons.flags(), "echo", "in").lines(1) == ["in"]
        assert "127.0.0.2" in roundel.run("--job", job.job.launcher.pid, subcommand="status").stdout
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://127.0.0.1:{port}/metrics"
        wait_until(lambda: b"roundel_workers 2\n" in opener.open(url, timeout=30).read(), "the metrics")
        assert job.size_now() == 2
        assert job.finish().verdict.count("going on") == 1
