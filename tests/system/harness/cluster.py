"""Three hosts with a real sshd each, and a head to launch from, all in namespaces of their own.

It needs root or unprivileged user namespaces. The network has no route out. Each host has its own network,
name, process table and /dev/shm; all share the machine's files. Every namespace is held by a shell that
reads a pipe from the test, so the cluster vanishes with the test, however that ends.
"""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.gpus import hide_real_gpus
from harness.needs import AS_ROOT, PATH, need_namespaces, need_programs
from harness.processes import Process
from harness.waiting import wait_until

HEAD_SCRIPT = """
mount -t tmpfs run /run
mkdir -m 755 /run/sshd
mount --bind passwd /etc/passwd
[ ! -e /etc/shadow ] || mount --bind shadow /etc/shadow
mount --bind hosts /etc/hosts
hostname head
ip link set lo up
ip link add switch type bridge
ip address add "$1/24" dev switch
ip link set switch up
echo ready
read -r _
"""

HOST_SCRIPT = """
hostname "$1"
shift
mount -t tmpfs shm /dev/shm
ip link set lo up
echo 0 > /proc/sys/net/ipv4/ip_unprivileged_port_start
"$@" -D -e -f "$PWD/sshd_config" &
read -r _
"""


class Cluster:
    """Jobs start on "head" and reach `hosts` by those names, with no flags.

    `home` is the login's home folder on every host, and holds the SSH client's .ssh/config. `identity` is the
    private key that the hosts accept.
    """

    hosts = ("h1", "h2", "h3")

    def __init__(self, folder: Path) -> None:
        need_namespaces()
        need_programs("ip", "ss", "tc", "sshd", "ssh", "hostname")
        self.home = folder / "home"
        self.identity = folder / "identity"
        self._folder = folder
        self._privileged = os.geteuid() == 0
        self._holders: dict[str, subprocess.Popen[bytes]] = {}
        self._networks: set[str] = set()
        self._env = {**os.environ, "PATH": PATH}
        self._sshd = shutil.which("sshd", path=PATH)
        try:
            self._write_files()
            unshare = ["unshare", *AS_ROOT, "--net", "--mount", "--uts"]
            self._hold("head", [*unshare, "bash", "-ec", HEAD_SCRIPT, "-", self.address("head")], "ready")
            for host in self.hosts:
                self._add_host(host)
        except BaseException:
            self.close()
            raise

    def address(self, host: str) -> str:
        return f"10.77.0.{('head', *self.hosts).index(host) + 1}"

    def on_head(self, command: Sequence[str], cwd: Path) -> list[str]:
        """The command line that becomes `command` on the head, in the same process."""
        return [*self._enter("head"), "env", f"--chdir={cwd}", *command]

    def on_host(self, host: str, cwd: Path) -> list[str]:
        """What goes before a command for it to run on a host, as a child of the process that is started."""
        return [*self._enter(host), "env", f"--chdir={cwd}"]

    @contextlib.contextmanager
    def names(self, addresses: Mapping[str, str]) -> Iterator[None]:
        """Makes more names resolve, on all hosts."""
        path = self._folder / "hosts"
        before = path.read_text()
        with path.open("a") as hosts:
            hosts.writelines(f"{address} {name}\n" for name, address in addresses.items())
        try:
            yield
        finally:
            os.truncate(path, len(before))

    def run(self, host: str, script: str) -> str:
        """Runs a shell script on a host, as its root and without SSH. Returns what it printed."""
        command = [*self._enter(host), "sh", "-ec", script]
        done = subprocess.run(command, env=self._env, capture_output=True, text=True, timeout=30)
        assert done.returncode == 0, f"`{script}` failed on {host}: {done.stderr}"
        return done.stdout

    @contextlib.contextmanager
    def firewall(self, host: str, rule: str) -> Iterator[None]:
        """Applies an nftables rule to what the host receives, such as "ip saddr 10.77.0.2 drop"."""
        need_programs("nft")
        chain = "add chain inet test input { type filter hook input priority 0; }"
        self.run(host, f"nft 'add table inet test; {chain}; add rule inet test input {rule}'")
        try:
            yield
        finally:
            self.run(host, "nft delete table inet test")

    @contextlib.contextmanager
    def home_file(self, name: str, text: str) -> Iterator[Path]:
        """Puts `text` at the start of a file in `home`, such as .ssh/config or the login's .bashrc."""
        path = self.home / name
        before = path.read_text() if path.exists() else ""
        path.write_text(f"{text}\n{before}")
        try:
            yield path
        finally:
            path.write_text(before)

    @contextlib.contextmanager
    def hidden(self, host: str, folder: Path) -> Iterator[None]:
        """Makes a folder empty, on one host only."""
        self.run(host, f"mount -t tmpfs empty '{folder}'")
        try:
            yield
        finally:
            self.run(host, f"umount --lazy '{folder}'")

    def add_sshd(self, host: str, port: int, options: str = "") -> None:
        """Starts one more server, which lasts as long as the cluster."""
        sshd = f"'{self._sshd}' -f '{self._folder}/sshd_config' -p {port} {options}"
        self.run(host, " ".join([*self._as_own_user(), sshd]))
        wait_until(lambda: self.run(host, f"ss -Hltn sport = {port}"), f"sshd on {host} to listen")

    def give_interface(self, name: str, host: str, address: str) -> None:
        """Moves an interface from the head to a host, and brings it up there."""
        self.run("head", f"ip link set {name} netns {self._holders[host].pid}")
        self.run(host, f"ip address add {address} dev {name}; ip link set {name} up")

    def hosts_guest(self, process: Process) -> bool:
        """Whether the process runs on one of the hosts, and is no part of the cluster itself."""
        holders = [holder.pid for holder in self._holders.values()]
        is_fixture = process.pid in holders or process.parent in holders or process.name.startswith("sshd")
        return process.network in self._networks and not is_fixture

    def close(self) -> None:
        for holder in reversed(self._holders.values()):
            holder.communicate(timeout=20)

    def _enter(self, host: str) -> list[str]:
        user = [] if self._privileged else ["--user", "--preserve-credentials"]
        pid = self._holders[host].pid
        processes = [] if host == "head" else [f"--pid=/proc/{pid}/ns/pid_for_children"]
        return ["nsenter", f"--target={pid}", *user, *processes, "--net", "--mount", "--uts"]

    def _hold(self, host: str, command: Sequence[str], ready: str) -> None:
        log = self._folder / f"{host}.log"
        with log.open("wb") as output:
            holder = self._holders[host] = subprocess.Popen(
                command, cwd=self._folder, env=self._env, stdin=subprocess.PIPE, stdout=output, stderr=output
            )
        wait_until(lambda: ready in log.read_text() or holder.poll() is not None, log.read_text)
        assert holder.poll() is None, f"cannot make the test host {host}: {log.read_text()}"

    def _as_own_user(self) -> list[str]:
        # An sshd that believes it is root switches to users that our namespace lacks, so it runs as us.
        own_user = ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
        return [] if self._privileged else own_user

    def _add_host(self, host: str) -> None:
        unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        script = ["bash", "-ec", HOST_SCRIPT, "-", host, *self._as_own_user(), self._sshd]
        self._hold(host, self.on_head([*unshare, *script], self._folder), "Server listening")
        pid = self._holders[host].pid
        self._networks.add(os.readlink(f"/proc/{pid}/ns/net"))
        self.run("head", f"ip link add {host} up master switch type veth peer name eth0 netns {pid}")
        self.run(host, f"ip address add {self.address(host)}/24 dev eth0; ip link set eth0 up")

    def _without_penalties(self) -> list[str]:
        """From OpenSSH 9.8 on, one test's failed logins would lock the next test out."""
        setting = "PerSourcePenalties no"
        check = [self._sshd, "-G", "-f", os.devnull, "-o", setting]
        return [setting] if subprocess.run(check, capture_output=True, timeout=30).returncode == 0 else []

    def _write_files(self) -> None:
        folder = self._folder
        (self.home / ".ssh").mkdir(parents=True)
        for key in (self.identity, folder / "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True, timeout=30)
        sanitizers = {name: value for name, value in os.environ.items() if name.endswith("SAN_OPTIONS")}
        variables = [f'"{name}={value}"' for name, value in (hide_real_gpus() | sanitizers).items()]
        files = {
            "hosts": [
                "127.0.0.1 localhost",
                *(f"{self.address(host)} {host}" for host in ("head", *self.hosts)),
            ],
            "passwd": [
                f"root:*:0:0::{self.home}:/bin/bash",
                f"tester:*:{os.geteuid()}:{os.getegid()}::{self.home}:/bin/bash",
                "sshd:*:65534:65534::/run/sshd:/bin/false",
            ],
            "shadow": ["root:*:::::::", "tester:*:::::::"],  # The machine's own may lock these names.
            "sshd_config": [
                f"HostKey {folder}/host_key",
                f"AuthorizedKeysFile {self.identity}.pub",
                "StrictModes no",
                "UsePAM no",
                "PidFile none",
                *self._without_penalties(),
                *(["SetEnv " + " ".join(variables)] if variables else []),
            ],
            "home/.ssh/known_hosts": ["* " + (folder / "host_key.pub").read_text().strip()],
            "home/.ssh/config": [
                "Host h1 h2 h3",
                f"  IdentityFile {self.identity}",
                "Host *",
                "  User tester",
                "  IdentityAgent none",
                "  KexAlgorithms curve25519-sha256",
            ],
        }
        for name, lines in files.items():
            (folder / name).write_text("\n".join(lines) + "\n")
            (folder / name).chmod(0o644)
