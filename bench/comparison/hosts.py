"""Hosts that can reach each other by TCP and by nothing else.

Each has its own network, name, process table, System V IPC, /dev/shm and share of the cores, so no library
can tell that they are one machine. A shell that reads a pipe from this process holds each host's namespaces,
so the hosts, and all that runs on them, vanish with this process however it ends.
"""

import contextlib
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from comparison.build_folder import bench_program
from comparison.failure import Failure
from comparison.job import Job
from comparison.layout import HEAD_ADDRESS, SUBNET, Layout

# The folder of the `ssh` through which launchers reach the hosts, and the variable that tells it of them.
REMOTE_SHELL = Path(__file__).resolve().parents[1] / "remote_shell"
_HOSTS_VARIABLE = "BENCH_HOSTS"
_DELAY_LINE_VARIABLE = "BENCH_DELAY_LINE"  # Its process, for probe_links.

# The share of the bytes on a link that TCP can fill: a 1500-byte packet holds 1448, and tbf also counts the
# 14 bytes of its Ethernet header.
TCP_PAYLOAD_SHARE = 1448 / 1514

_HOLDER_SCRIPT = """
hostname "$1"
mount -t tmpfs shm /dev/shm
mount -t sysfs sysfs /sys
echo ready
read -r _
"""

# All of a host's packets go by way of the switch's own address, where they can be held. TCP is set as for a
# long link that loses nothing, with open windows and no pacing, so that no call is slowed by earlier ones.
_DELAYED_HOST_SCRIPT = f"""
echo 0 > /proc/sys/net/ipv4/tcp_slow_start_after_idle
echo 4096 16777216 33554432 > /proc/sys/net/ipv4/tcp_rmem
echo 4096 16777216 33554432 > /proc/sys/net/ipv4/tcp_wmem
ip route add {SUBNET}.0/25 via {HEAD_ADDRESS} congctl reno initcwnd 10000 initrwnd 10000
"""

_ROUTER_SCRIPT = """
cd /proc/sys/net/ipv4/conf
echo 1 > switch/forwarding
echo 0 | tee all/send_redirects switch/send_redirects
"""
_HOLD_RULE = "FORWARD --jump NFQUEUE --queue-num 0"


@dataclass(frozen=True)
class Traffic:
    """The bytes that one host has sent and received."""

    link: int
    loopback: int


def _shell(script: str, holder: int | None = None) -> None:
    enter = [] if holder is None else ["nsenter", f"--target={holder}", "--net"]
    Job([*enter, "sh", "-ec", script], {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}).run()


def _cores(index: int, hosts: int) -> str:
    cores = sorted(os.sched_getaffinity(0))
    first, last = (len(cores) * edge // hosts for edge in (index, index + 1))
    return ",".join(map(str, cores[first:last] if hosts <= len(cores) else [cores[index % len(cores)]]))


@contextlib.contextmanager
def _running(command: Sequence[str], complaint: str) -> Iterator[int]:
    """Gives the process of a program that prints "ready", and that ends when its input does."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        if (answer := process.stdout.readline().strip()) != "ready":
            raise Failure(f"{complaint}: {answer}")
        yield process.pid


@contextlib.contextmanager
def _host(name: str, address: str, bits_per_second: int | None) -> Iterator[int]:
    """Gives the process that holds the host's namespaces."""
    unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
    command = [*unshare, "bash", "-ec", _HOLDER_SCRIPT, "-", name]
    with _running(command, "cannot make the namespaces of a host") as holder:
        _shell(f"ip link add {name} up master switch type veth peer name eth0 netns {holder}")
        try:
            _shell(f"ip link set lo up; ip address add {address}/24 dev eth0; ip link set eth0 up", holder)
            if bits_per_second:
                shape = f"root tbf rate {bits_per_second}bit burst 256kb latency 50ms"
                _shell(f"tc qdisc add dev eth0 {shape}", holder)
                _shell(f"tc qdisc add dev {name} {shape}")
            else:
                # Linux's default. Some machines choose BBR, with which times here vary severalfold.
                _shell(f"ip route change {SUBNET}.0/24 dev eth0 congctl cubic", holder)
            yield holder
        finally:
            # The kernel would remove it with the namespace, but later, and the next case wants its name.
            _shell(f"ip link delete {name} || true")


@contextlib.contextmanager
def _delay_line(microseconds: int) -> Iterator[None]:
    """Holds each packet that the switch routes. Those from and to the launcher pass at once."""
    command = [bench_program("delay_line"), str(microseconds)]
    with _running(command, "cannot delay the links, which needs netfilter's queue in the kernel") as line:
        _shell(f"{_ROUTER_SCRIPT}iptables --append {_HOLD_RULE}")
        os.environ[_DELAY_LINE_VARIABLE] = str(line)
        try:
            yield
        finally:
            del os.environ[_DELAY_LINE_VARIABLE]
            _shell(f"iptables --delete {_HOLD_RULE}")


@contextlib.contextmanager
def hosts_of(layout: Layout) -> Iterator[None]:
    """Makes the layout's hosts, if it has several. Call confine_to_loopback() first."""
    with contextlib.ExitStack() as stack:
        if layout.addresses:
            _shell("ip link add switch up type bridge")
            stack.callback(_shell, "ip link delete switch")
            _shell(f"ip address add {HEAD_ADDRESS}/24 dev switch")
            if layout.delay_microseconds:
                stack.enter_context(_delay_line(layout.delay_microseconds))
            words = []
            for index, address in enumerate(layout.addresses):
                holder = stack.enter_context(_host(f"host{index + 1}", address, layout.link_bits_per_second))
                if layout.delay_microseconds:
                    _shell(_DELAYED_HOST_SCRIPT, holder)
                words.append(f"{address}:{holder}:{_cores(index, layout.hosts)}")
            os.environ[_HOSTS_VARIABLE] = " ".join(words)
            stack.callback(os.environ.pop, _HOSTS_VARIABLE)
        yield


def set_link(index: int, is_up: bool) -> None:
    """At the switch, so that the host's packets vanish with no error."""
    _shell(f"ip link set host{index + 1} {'master switch' if is_up else 'nomaster'}")


def traffic() -> list[Traffic]:
    """Of each host that exists now, since it was made."""
    totals = []
    for word in os.environ.get(_HOSTS_VARIABLE, "").split():
        lines = Path(f"/proc/{word.split(':')[1]}/net/dev").read_text().splitlines()[2:]
        counters = {name.strip(): rest.split() for name, rest in (line.split(":") for line in lines)}
        totals.append(Traffic(*(int(counters[name][0]) + int(counters[name][8]) for name in ("eth0", "lo"))))
    return totals
