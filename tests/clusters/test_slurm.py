"""Jobs in the allocations of a real Slurm, whose nodes have names that resolve nowhere, and refuse SSH."""

import contextlib
import json
import os
import re
import shlex
import shutil

import pytest

from harness import ROOT, ROUNDEL, Cluster, program, wait_until
from harness.elastic import WORKER, undisturbed
from harness.processes import living_processes

# By name: the test host, and its CPUs.
NODES = {"a": ("h1", 1), "n08": ("h2", 3), "n09": ("h3", 2)}


class Slurm:
    def __init__(self, cluster, folder):
        self._cluster = cluster
        self._setting = f"export SLURM_CONF={folder}/slurm.conf"
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": "h1",
            "SlurmUser": "root",
            "StateSaveLocation": folder,
            "SlurmdSpoolDir": f"{folder}/%n",
            "SlurmdPidFile": "/run/%n.pid",
            "SlurmdLogFile": f"{folder}/%n.log",
            "SlurmctldLogFile": f"{folder}/controller.log",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MailProg": "/bin/true",
        }
        lines = [f"{name}={value}" for name, value in settings.items()]
        lines += [f"NodeName={name} NodeHostname={host} CPUs={cpus}" for name, (host, cpus) in NODES.items()]
        (folder / "slurm.conf").write_text("\n".join([*lines, "PartitionName=all Nodes=ALL Default=YES", ""]))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        # All hosts have one /run, so one munged serves them.
        munge = "munged --key-file=/run/munge/key --seed-file=/run/munge/seed --log-file=/run/munge/log"
        self.run(f"mkdir -m 755 /run/munge; mungekey -k /run/munge/key; {munge}; slurmctld", "h1")
        for name, (host, _) in NODES.items():
            self.run(f"mkdir {folder}/{name}; slurmd -N {name}", host)
        # A job finds srun and Roundel there, and neither scontrol nor ssh.
        self.path = folder / "bin"
        self.path.mkdir()
        for tool in ("srun", "bash", "sh", "sleep", "setsid", "touch", "hostname"):
            (self.path / tool).symlink_to(shutil.which(tool))
        (self.path / "roundel").symlink_to(ROUNDEL)
        self.await_idle()

    def run(self, script, host="head"):
        return self._cluster.run(host, f"{self._setting}; {script}")

    def await_idle(self):
        wait_until(
            lambda: self.run("sinfo -h -t idle -o %D").strip() == "3", lambda: self.run("sinfo -N -l"), 60
        )

    def submit(self, folder, *words):
        command = [shutil.which("sbatch"), "--parsable", "--output=output", *map(str, words)]
        return self.run(f"cd {folder}; PATH={self.path} {shlex.join(command)}").strip()

    def processes_of(self, job):
        """On our own nodes: another Slurm on this machine may have a job with the same number."""
        guests = filter(self._cluster.hosts_guest, living_processes())
        return [process for process in guests if process.environment.get("SLURM_JOB_ID") == job]

    def await_end(self, job):
        """Returns its state and its exit code."""

        def ended():
            found = re.search(r"(?s)JobState=(\w+).* ExitCode=(\d+)", self.run(f"scontrol show job {job}"))
            return found[1] not in ("PENDING", "RUNNING", "COMPLETING") and (found[1], int(found[2]))

        return wait_until(ended, f"Slurm's job {job} to end", 90)


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    assert os.geteuid() == 0, "Slurm needs root"
    with (
        contextlib.closing(Cluster(tmp_path_factory.mktemp("hosts"))) as cluster,
        contextlib.ExitStack() as rules,
    ):
        for host in cluster.hosts:
            rules.enter_context(cluster.firewall(host, "tcp dport 22 reject"))
        yield Slurm(cluster, tmp_path_factory.mktemp("slurm"))


def output_in(folder):
    return (folder / "output").read_text() if (folder / "output").exists() else ""


def test_a_job_on_an_uneven_allocation_needs_no_flags(slurm, tmp_path):
    script = (
        'echo "$HOROVOD_HOSTNAME $(hostname) $SLURMD_NODENAME $LOCAL_RANK $SLURM_PROCID/$SLURM_NTASKS"; '
        f"exec {program(WORKER)} epochs=3"
    )
    job = slurm.submit(tmp_path, "-N3", "-n6", "--wrap", f"roundel run sh -c {shlex.quote(script)}")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    output = output_in(tmp_path)
    places = [(name, host, slot) for name, (host, cpus) in NODES.items() for slot in range(cpus)]
    for rank, (name, host, slot) in enumerate(places):
        assert f"[{rank}]<stdout>:{name} {host} {name} {slot} {rank}/6\n" in output
    assert f"[0]<stdout>:{undisturbed(3)}\n" in output


def test_the_example_script_passes_on_a_workers_status(slurm, tmp_path):
    command = ["sh", "-c", 'if [ "$RANK" = 1 ]; then exit 7; fi; exec sleep 600']
    job = slurm.submit(tmp_path, ROOT / "deploy" / "train.sbatch", *command)
    assert slurm.await_end(job) == ("FAILED", 7), output_in(tmp_path)
    result = json.loads((tmp_path / f"result-{job}.json").read_text())
    assert (result["workers"], result["cause"]["rank"]) == (2, 1)


def test_any_bytes_and_much_output_pass_through_srun(slurm, tmp_path):
    (tmp_path / "bytes").write_bytes(bytes(range(256)) * 4000)
    copy = f"{shutil.which('cat')} > copy$RANK; {shutil.which('seq')} 200000"
    job = slurm.submit(tmp_path, "-N2", "--wrap", f"roundel run --stdin 1 sh -c '{copy}' < bytes")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)[-2000:]
    assert (tmp_path / "copy1").read_bytes() == (tmp_path / "bytes").read_bytes()
    assert output_in(tmp_path).count("<stdout>:") == 400_000


def test_scancel_leaves_nothing_behind(slurm, tmp_path):
    script = "setsid sh -c 'trap \"\" TERM; echo up; while :; do sleep 1; done' & exec sleep 600"
    job = slurm.submit(
        tmp_path, "-N3", "-n6", "--wrap", f"roundel run --grace-period 1 sh -c {shlex.quote(script)}"
    )
    wait_until(lambda: output_in(tmp_path).count(":up\n") == 6, lambda: output_in(tmp_path), 60)
    assert len(slurm.processes_of(job)) > 12
    slurm.run(f"scancel {job}")
    wait_until(lambda: not slurm.processes_of(job), lambda: f"{slurm.processes_of(job)} to end", 20)
    assert slurm.await_end(job)[0] == "CANCELLED"
    slurm.await_idle()


def test_a_signal_for_the_steps_reaches_each_worker(slurm, tmp_path):
    script = "trap 'echo saved; exit 0' USR1; echo up; while :; do sleep 0.1; done"
    job = slurm.submit(tmp_path, "-N2", "--wrap", f"roundel run sh -c {shlex.quote(script)}")
    wait_until(lambda: output_in(tmp_path).count(":up\n") == 2, lambda: output_in(tmp_path), 60)
    slurm.run(f"scancel --signal=USR1 {job}")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    # Slurm signals the workers itself too, so a handler may run twice.
    assert set(re.findall(r"\[(\d+)\]<stdout>:saved\n", output_in(tmp_path))) == {"0", "1"}


def test_a_warning_to_the_batch_script_gets_the_newest_commit_written(slurm, tmp_path):
    flags = ("--checkpoint-dir", "saved", "--checkpoint-interval", 3600)
    job = slurm.submit(tmp_path, ROOT / "deploy/train.sbatch", *flags, program(WORKER), "until=never")
    wait_until(lambda: "running as rank 0 of 2" in output_in(tmp_path), lambda: output_in(tmp_path), 60)
    slurm.run(f"scancel --batch --signal=TERM {job}")
    assert slurm.await_end(job) == ("FAILED", 143), output_in(tmp_path)
    (written,) = re.findall(r"has written the checkpoint of commit (\d+)", output_in(tmp_path))
    assert int(written) > 0
    assert (tmp_path / "saved" / f"commit-{int(written):012}.roundel").exists()


def test_an_elastic_job_gets_a_lost_agent_back_through_a_new_step(slurm, tmp_path):
    job = slurm.submit(
        tmp_path, "-N3", "--wrap", f"roundel run --min-np 2 {program(WORKER)} until=until step_us=5000"
    )
    wait_until(lambda: "running as rank 0 of 3" in output_in(tmp_path), lambda: output_in(tmp_path), 60)
    agents = [each for each in slurm.processes_of(job) if each.name == "roundel-agent"]
    next(agent for agent in agents if agent.environment["SLURMD_NODENAME"] == "n08").kill()
    wait_until(
        lambda: "on n08 joined; going on with 3" in output_in(tmp_path), lambda: output_in(tmp_path), 60
    )
    (tmp_path / "until").touch()
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert " exact\n" in output_in(tmp_path)


def test_a_launcher_under_srun_says_to_leave_srun_out(slurm, tmp_path):
    job = slurm.submit(tmp_path, "-N2", "--wrap", "srun roundel run hostname")
    assert slurm.await_end(job) == ("FAILED", 2)
    assert "call `roundel run` without srun" in output_in(tmp_path)
