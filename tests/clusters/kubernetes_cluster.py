"""A real Kubernetes of two nodes, in namespaces and cgroups of its own. It needs root and cgroup v1."""

import contextlib
import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

from harness import BUILD, ROOT, wait_until
from harness.processes import living_processes

TOOLS = ROOT / ".venv" / "clusters" / "bin"
IMAGE = "localhost/roundel:latest"
NODES = ("node-1", "node-2")
# Of the API server and DNS. kubernetes/cluster.sh lays the network out.
CONTROL = "10.78.0.100"
# Stands for a site's own domain, which every pod's resolver also searches.
OUTSIDE_DOMAIN = "site.example"

# The kubelet insists on these, and would write them for the whole machine.
SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


class Kubernetes:
    def __init__(self, folder):
        self._folder = folder
        self._groups = []
        self._holder = None
        path = f"{TOOLS}:{os.environ['PATH']}:/usr/sbin:/sbin"
        self._env = {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}
        try:
            self._write_files()
            self._make_cgroups()
            self._start()
        except BaseException:
            self.close()
            raise

    def run(self, *command, stdin=None, check=True, timeout=100):
        """Runs kubectl, helm or anything else in the control plane's network."""
        enter = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        done = subprocess.run(
            [*enter, *map(str, command)],
            env=self._env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        assert done.returncode == 0 or not check, f"{command}: {done.stdout}{done.stderr}"
        return done

    def get(self, *what):
        return json.loads(self.run("kubectl", "get", *what, "-o", "json").stdout)

    def processes(self):
        """Those of this cluster and its pods. The machine may be running real jobs too."""
        everyone = list(living_processes())
        found, parents = [], {self._holder.pid}
        while children := [process for process in everyone if process.parent in parents]:
            found += children
            parents = {child.pid for child in children}
        return found

    @contextlib.contextmanager
    def cordoned(self, node):
        self.run("kubectl", "cordon", node)
        try:
            yield
        finally:
            self.run("kubectl", "uncordon", node)

    @contextlib.contextmanager
    def cut_off(self, node):
        """Its kubelet and its pods run on, and reach nobody."""
        self.run("ip", "link", "set", node, "down")
        try:
            yield
        finally:
            self.run("ip", "link", "set", node, "up")
            wait_until(lambda: not self.get("node", node)["spec"].get("taints"), f"{node} to be back", 120)

    @contextlib.contextmanager
    def without_dns(self):
        rule = "add table ip dns; add chain ip dns in { type filter hook input priority 0; }"
        self.run("nft", f"{rule}; add rule ip dns in udp dport 53 reject")
        try:
            yield
        finally:
            self.run("nft", "delete table ip dns")

    def offer(self, node, resource, count):
        """As a device plugin would."""
        patch = json.dumps({"status": {"capacity": {resource: str(count)}}})
        self.run("kubectl", "patch", "node", node, "--subresource=status", "--patch", patch)

    def dns_queries(self):
        """The names that have been asked for so far."""
        return re.findall(r"(?m)^\[INFO\] query (\S+)$", (self._folder / "coredns.log").read_text())

    def close(self):
        if self._holder:
            self._holder.kill()
            self._holder.communicate(timeout=60)

        def removed(top):
            with contextlib.suppress(OSError):
                for folder, _, _ in os.walk(top, topdown=False):
                    os.rmdir(folder)
            return not top.exists()

        for group in self._groups:
            wait_until(lambda top=group: removed(top), f"{group} to be empty", 60)
        # Each holds the images, and pytest keeps the folders of its last runs.
        for node in NODES:
            shutil.rmtree(self._folder / node / "private" / "var" / "lib", ignore_errors=True)

    def _make_cgroups(self):
        """Below our own, so that their limits still hold."""
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        assert len(lines) > 1, (
            "this machine has only cgroups of version 2, and the test nodes are written for version 1"
        )
        for line in lines:
            _, controllers, path = line.split(":", 2)
            parent = Path("/sys/fs/cgroup", controllers.removeprefix("name=") or "unified", path.lstrip("/"))
            group = parent / f"roundel-test-{os.getpid()}"
            self._groups.append(group)
            for each in (group, *(group / node for node in NODES)):
                each.mkdir()
                for name in ("cpuset.cpus", "cpuset.mems") if controllers == "cpuset" else ():
                    (each / name).write_text((parent / name).read_text())
        for node in NODES:
            (self._folder / node / "cgroups").write_text("".join(f"{top / node}\n" for top in self._groups))

    def _start(self):
        unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]
        script = Path(__file__).with_name("kubernetes") / "cluster.sh"
        images = [BUILD / "clusters" / f"{name}.tar" for name in ("pause", "roundel")]
        log = self._folder / "cluster.log"
        with log.open("wb") as output:
            self._holder = subprocess.Popen(
                [*unshare, "bash", script, str(len(NODES)), *images],
                cwd=self._folder,
                env=self._env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
            )

        def logs():
            files = [*self._folder.glob("*.log"), *self._folder.glob("*/*.log")]
            return "".join(f"\n--- {each}\n{each.read_text()[-1500:]}" for each in files)

        wait_until(lambda: "cluster is up" in log.read_text() or self._holder.poll() is not None, logs, 300)
        assert self._holder.poll() is None, logs()

    def _write_files(self):
        folder, token = self._folder, secrets.token_hex()
        server = {
            "server": f"https://{CONTROL}",
            "certificate-authority": f"{folder}/certificates/apiserver.crt",
        }
        files = {
            **{f"sysctl/{name}": f"{value}\n" for name, value in SYSCTLS.items()},
            "hosts": "127.0.0.1 localhost\n",
            "resolv.conf": f"search {OUTSIDE_DOMAIN}\n",
            "tokens": f"{token},tester,tester,system:masters\n",
            "kubeconfig": {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            },
            "containerd.toml": "\n".join(
                [
                    "version = 2",
                    "disabled_plugins = ['io.containerd.internal.v1.opt']",
                    "[plugins.'io.containerd.grpc.v1.cri']",
                    "sandbox_image = 'localhost/pause:latest'",
                    "cni = {bin_dir = '/usr/lib/cni'}",
                    "restrict_oom_score_adj = true  # Lowering it takes a capability that root may lack.",
                ]
            ),
            "kubelet.json": {
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                # Only the cluster's own network can reach it.
                "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
                "authorization": {"mode": "AlwaysAllow"},
                "clusterDNS": [CONTROL],
                "clusterDomain": "cluster.local",
                "resolvConf": f"{folder}/resolv.conf",
                "nodeLeaseDurationSeconds": 8,
                "failCgroupV1": False,
                "failSwapOn": False,
                "makeIPTablesUtilChains": False,
                "oomScoreAdj": 0,
                "protectKernelDefaults": True,
                "volumePluginDir": f"{folder}/plugins",
                # A full disk must neither evict pods nor remove the images.
                "evictionHard": {"memory.available": "50Mi"},
                "imageGCHighThresholdPercent": 100,
            },
            "Corefile": "\n".join(
                [
                    ". {",
                    f"bind {CONTROL}",
                    'log . "query {name}"',
                    "kubernetes cluster.local {",
                    "kubeconfig kubeconfig test",
                    "}",
                    "}",
                ]
            ),
        }
        for number, node in enumerate(NODES, 1):
            routes = [{"dst": network} for network in ("10.78.0.0/15", "10.96.0.1/32")]
            addresses = {"type": "host-local", "subnet": f"10.79.{number}.0/24", "routes": routes}
            files[f"{node}/private/etc/cni/net.d/pods.conflist"] = {
                "cniVersion": "1.0.0",
                "name": "pods",
                "plugins": [{"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}],
            }
        for name, contents in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(contents if isinstance(contents, str) else json.dumps(contents))
        (folder / "kubeconfig").chmod(0o600)
        subprocess.run(["openssl", "genrsa", "-out", folder / "accounts.key"], check=True, timeout=60)
