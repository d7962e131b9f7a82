"""A real Slurm on the test hosts, which refuse SSH. The fixtures of conftest.py are the way in."""

import contextlib
import os
import re
import shlex
import shutil
import stat

from harness import ROUNDEL, Cluster, wait_until
from harness.processes import living_processes

# By name: the test host, and its CPUs.
NODES = {"a": ("h1", 1), "n08": ("h2", 3), "n09": ("h3", 2)}
GPU_NODES = {"g1": ("h1", 8), "g2": ("h2", 8), "g3": ("h3", 8)}
# Their types. They are generic resources with no device behind them.
GPUS = {"g1": ["a100"] * 4, "g2": ["a100"] * 4, "g3": ["a100", "a100", "v100", "v100"]}


class Slurm:
    """The nodes' names resolve nowhere, unless in `with slurm.resolving()`."""

    def __init__(self, cluster, folder, nodes):
        self.cluster = cluster
        self.nodes = nodes
        self._folder = folder
        self._setting = f"export SLURM_CONF={folder}/slurm.conf"
        self._configure()
        # All hosts have one /run, so one munged serves them.
        munge = "munged --key-file=/run/munge/key --seed-file=/run/munge/seed --log-file=/run/munge/log"
        self.run(f"mkdir -m 755 /run/munge; mungekey -k /run/munge/key; {munge}; slurmctld", "h1")
        for name in nodes:
            self.start_node(name)
        # A job finds srun and Roundel there, and neither scontrol nor ssh.
        self.path = folder / "bin"
        self.path.mkdir()
        for tool in ("srun", "bash", "sh", "sleep", "setsid", "touch", "hostname"):
            (self.path / tool).symlink_to(shutil.which(tool))
        (self.path / "roundel").symlink_to(ROUNDEL)
        self.await_idle()

    def run(self, script, host="head"):
        return self.cluster.run(host, f"{self._setting}; {script}")

    def start_node(self, name):
        self.run(f"mkdir -p {self._folder}/{name}; slurmd -N {name}", self.nodes[name][0])

    @contextlib.contextmanager
    def lost_node(self, name):
        """Kills all that runs there, and tells the controller, as its SlurmdTimeout would."""
        host = self.nodes[name][0]
        network = self.cluster.run(host, "readlink /proc/self/ns/net").strip()
        for process in living_processes():
            if process.network == network and (
                self.cluster.hosts_guest(process) or process.name.startswith("slurm")
            ):
                process.kill()
        self.run(f"scontrol update NodeName={name} State=DOWN Reason=lost")
        try:
            yield
        finally:
            self.start_node(name)
            self.run(f"scontrol update NodeName={name} State=RESUME")
            self.await_idle()

    def resolving(self):
        return self.cluster.names(
            {name: self.cluster.address(host) for name, (host, _) in self.nodes.items()}
        )

    def await_idle(self):
        wait_until(
            lambda: self.run("sinfo -h -t idle -o %D").strip() == str(len(self.nodes)),
            lambda: self.run("sinfo -N -l"),
            60,
        )

    def submit(self, folder, *words, env=None):
        """Runs sbatch, and returns the job's number. The job writes to what output_in(folder) reads."""
        command = [shutil.which("sbatch"), "--parsable", "--output=output", *words]
        return self.run(self._as_user(folder, command, env)).strip()

    def salloc(self, folder, *words, env=None):
        """Runs salloc on the head, which is no node. Returns its status and all that it printed."""
        script = self._as_user(folder, [shutil.which("salloc"), "--quiet", *words], env)
        output, _, status = self.run(f"set +e; {script} 2>&1 </dev/null; echo :$?").rpartition(":")
        return int(status), output

    def processes_of(self, job):
        """On our own nodes: another Slurm on this machine may have a job with the same number."""
        guests = filter(self.cluster.hosts_guest, living_processes())
        return [process for process in guests if process.environment.get("SLURM_JOB_ID") == job]

    def await_end(self, job):
        """Returns its state and its exit code."""

        def ended():
            found = re.search(r"(?s)JobState=(\w+).*? ExitCode=(\d+)", self.run(f"scontrol show job {job}"))
            return found[1] not in ("PENDING", "RUNNING", "COMPLETING") and (found[1], int(found[2]))

        return wait_until(ended, f"Slurm's job {job} to end", 90)

    def _as_user(self, folder, command, env):
        variables = [f"{name}={value}" for name, value in {"PATH": self.path, **(env or {})}.items()]
        return f"cd {folder}; {shlex.join(['env', *variables, *map(str, command)])}"

    def _configure(self):
        folder = self._folder
        has_gpus = self.nodes is GPU_NODES
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "h1",
            "SlurmUser": "root",
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": f"{folder}/%n",
            "TmpFS": f"{folder}/%n",  # The hosts share /tmp, where PMIx would make one folder twice.
            "SlurmdPidFile": "/run/%n.pid",
            "SlurmdLogFile": f"{folder}/%n.log",
            "SlurmctldLogFile": f"{folder}/controller.log",
            "SlurmdParameters": "config_overrides",
            # Only the backfill scheduler starts a heterogeneous job.
            "SchedulerParameters": "batch_sched_delay=0,bf_interval=1",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU_Memory" if has_gpus else "CR_CPU",
            "DefMemPerCPU": 100 if has_gpus else 0,
            "GresTypes": "gpu",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MailProg": "/bin/true",
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        devices = []
        for index in range(4):
            os.mknod(folder / f"gpu{index}", stat.S_IFCHR, os.makedev(0, index + 1))
        for name, (host, cpus) in self.nodes.items():
            kinds = GPUS.get(name, [])
            for index, kind in enumerate(kinds):
                devices.append(f"NodeName={name} Name=gpu Type={kind} File={folder}/gpu{index}\n")
            gres = ",".join(f"gpu:{kind}:{kinds.count(kind)}" for kind in dict.fromkeys(kinds))
            more = f"Sockets=2 CoresPerSocket={cpus // 2} RealMemory=8000 Gres={gres}" if gres else ""
            lines.append(f"NodeName={name} NodeHostname={host} CPUs={cpus} {more}")
        (folder / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES", ""]))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "gres.conf").write_text("".join(devices))


@contextlib.contextmanager
def started_slurm(tmp_path_factory, nodes):
    assert os.geteuid() == 0, "Slurm needs root"
    with (
        contextlib.closing(Cluster(tmp_path_factory.mktemp("hosts"))) as cluster,
        contextlib.ExitStack() as rules,
    ):
        for host in cluster.hosts:
            rules.enter_context(cluster.firewall(host, "tcp dport 22 reject"))
        yield Slurm(cluster, tmp_path_factory.mktemp("slurm"), nodes)


def output_in(folder):
    return (folder / "output").read_text() if (folder / "output").exists() else ""
