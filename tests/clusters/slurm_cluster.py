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
# Of each of those, on two sockets. They are generic resources with no device behind them.
GPU_TYPES = ("a100", "a100", "v100", "v100")


class Slurm:
    """The nodes' names resolve nowhere, unless in `with slurm.resolving()`."""

    def __init__(self, cluster, folder, nodes, gpu_types=()):
        self.cluster = cluster
        self.nodes = nodes
        self._folder = folder
        self._setting = f"export SLURM_CONF={folder}/slurm.conf"
        self._configure(gpu_types)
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

    def _configure(self, gpu_types):
        folder = self._folder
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
            "SelectTypeParameters": "CR_CPU_Memory" if gpu_types else "CR_CPU",
            "DefMemPerCPU": 100 if gpu_types else 0,
            "GresTypes": "gpu",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MailProg": "/bin/true",
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        gres = ",".join(f"gpu:{kind}:{gpu_types.count(kind)}" for kind in dict.fromkeys(gpu_types))
        for name, (host, cpus) in self.nodes.items():
            more = f"Sockets=2 CoresPerSocket={cpus // 2} RealMemory=8000 Gres={gres}" if gres else ""
            lines.append(f"NodeName={name} NodeHostname={host} CPUs={cpus} {more}")
        (folder / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES", ""]))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        with (folder / "gres.conf").open("w") as devices:
            for index, kind in enumerate(gpu_types):
                os.mknod(folder / f"gpu{index}", stat.S_IFCHR, os.makedev(0, index + 1))
                devices.write(f"Name=gpu Type={kind} File={folder}/gpu{index}\n")


@contextlib.contextmanager
def started_slurm(tmp_path_factory, nodes, gpu_types=()):
    assert os.geteuid() == 0, "Slurm needs root"
    with (
        contextlib.closing(Cluster(tmp_path_factory.mktemp("hosts"))) as cluster,
        contextlib.ExitStack() as rules,
    ):
        for host in cluster.hosts:
            rules.enter_context(cluster.firewall(host, "tcp dport 22 reject"))
        yield Slurm(cluster, tmp_path_factory.mktemp("slurm"), nodes, gpu_types)


def output_in(folder):
    return (folder / "output").read_text() if (folder / "output").exists() else ""
