"""Jobs in the allocations of a real Slurm, whose nodes have names that resolve nowhere, and refuse SSH."""

import collections
import json
import re
import shlex
import shutil
import sys

import pytest

from harness import ROOT, program, wait_until
from harness.elastic import WORKER, undisturbed
from slurm_cluster import NODES, output_in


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


def test_an_elastic_job_outlives_a_node(slurm, tmp_path):
    line = f"roundel run --min-np 2 {program(WORKER)} until=until step_us=5000"
    job = slurm.submit(tmp_path, "-N3", "--no-kill", "--wrap", line)
    wait_until(lambda: "running as rank 0 of 3" in output_in(tmp_path), lambda: output_in(tmp_path), 60)
    with slurm.lost_node("n09"):
        wait_until(lambda: "going on with 2" in output_in(tmp_path), lambda: output_in(tmp_path), 60)
        (tmp_path / "until").touch()
        assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert " exact\n" in output_in(tmp_path)


def variables_by_rank(output):
    variables = collections.defaultdict(dict)
    for rank, name, value in re.findall(r"\[(\d+)\]<stdout>:SLURM_(\w+)=(.*)", output):
        variables[int(rank)][name] = value
    return variables


@pytest.mark.parametrize("allocation", ["-N3 -n6", "-N1 -n3"])
def test_workers_have_the_variables_that_sruns_own_tasks_have(slurm, tmp_path, allocation):
    env = shutil.which("env")
    script = f"srun --label {env} > tasks; roundel run {env}"
    job = slurm.submit(tmp_path, *allocation.split(), "--job-name=mine", "--wrap", script)
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    tasks = variables_by_rank(re.sub(r"(?m)^(\d): ", r"[\1]<stdout>:", (tmp_path / "tasks").read_text()))
    workers = variables_by_rank(output_in(tmp_path))
    assert workers.keys() == tasks.keys() == set(range(int(allocation[-1])))
    names = ["PROCID", "LOCALID", "NODEID", "GTIDS", "NTASKS", "NPROCS", "NNODES", "TASKS_PER_NODE"]
    names += ["NODELIST", "JOB_NODELIST", "JOB_NUM_NODES", "JOB_NAME", "JOB_ID", "CPUS_ON_NODE"]
    names += ["STEP_NODELIST", "STEP_NUM_NODES", "STEP_NUM_TASKS", "STEP_TASKS_PER_NODE"]
    for rank, task in tasks.items():
        assert {name: workers[rank].get(name) for name in names} == {name: task[name] for name in names}
        assert int(workers[rank]["NTASKS_PER_NODE"]) == len(task["GTIDS"].split(","))


def test_a_worker_can_start_a_step(slurm, tmp_path):
    script = '[ "$RANK" != 3 ] || exec srun --overlap -N1 -n1 --ntasks-per-node=1 -w n08 hostname'
    line = f"roundel run -np 4 sh -c {shlex.quote(script)}"
    job = slurm.submit(tmp_path, "-w", "n08,n09", "--ntasks-per-node=1", "--wrap", line)
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert "[3]<stdout>:h2\n" in output_in(tmp_path)


LIGHTNING = """
import lightning, torch
from lightning.pytorch.plugins.environments import SLURMEnvironment

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, _):
        return self.weight * batch.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)

model = Model()
# Lightning by itself prefers torchrun's variables, which workers have too.
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=2, num_nodes=2, max_epochs=1,
                            plugins=SLURMEnvironment(), barebones=True)
trainer.fit(model, torch.utils.data.DataLoader(torch.arange(8.0)))
print(trainer.node_rank, trainer.local_rank, trainer.world_size, model.weight.item())
"""


def test_lightnings_own_ddp_runs_with_one_task_a_node(slurm, tmp_path):
    (tmp_path / "train.py").write_text(LIGHTNING)
    line = f"roundel run -np 4 {sys.executable} train.py"
    job = slurm.submit(tmp_path, "-N2", "--ntasks-per-node=1", "--wrap", line)
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    for rank in range(4):
        assert f"[{rank}]<stdout>:{rank // 2} {rank % 2} 4 {-sum(range(8)) / 4}\n" in output_in(tmp_path)


@pytest.fixture
def image(slurm, tmp_path):
    """A flag for srun that has the effect of a container's image: its own PATH, with its own `train`."""
    for owner in ("host", "image"):
        (tmp_path / owner).mkdir()
        (tmp_path / owner / "train").write_text(f'#!/bin/sh\necho "{owner} $OURS $MINE $SLURM_JOB_NAME"\n')
        (tmp_path / owner / "train").chmod(0o755)
    prolog = tmp_path / "the $prolog"
    prolog.write_text(f"#!/bin/sh\necho export PATH={tmp_path}/image\necho export MINE=theirs\n")
    prolog.chmod(0o755)
    return f"'--task-prolog={prolog}'"


@pytest.mark.parametrize("nodes", [1, 2])
def test_flags_for_the_steps_can_give_workers_other_programs(slurm, tmp_path, image, nodes):
    env = {"PATH": f"{tmp_path}/host:{slurm.path}", "OURS": "ours", "MINE": "mine"}
    given = f"--srun-args={shlex.quote(image)}"
    script = (
        f"set -e; roundel run {given} --dry-run; roundel doctor {given} train; "
        f"ROUNDEL_SRUN_ARGS={shlex.quote(image)} roundel run -x MINE train"
    )
    job = slurm.submit(tmp_path, f"-N{nodes}", "--job-name=named", "--wrap", script, env=env)
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert output_in(tmp_path).count(f"srun {image}\n") == nodes
    assert output_in(tmp_path).count("<stdout>:image ours mine named\n") == nodes


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--srun-args='--container-image ubuntu'", 2, "'ubuntu' is no long flag; write each as --NAME or"),
        ("--srun-args=--lab", 2, "--srun-args cannot have --lab: a step's streams connect its agent"),
        ("--srun-args=--gpu-bind=single:1", 2, "cannot have --gpu-bind: all of a node's workers share"),
        ("--srun-args=--ntasks=2", 2, "cannot have --ntasks: each step is one task on one node"),
        ("--srun-args=--comment=\\'", 2, "--srun-args has a ' that is not closed"),
        ("--srun-args=--no-kill --standalone", 2, "--srun-args can have no effect, since"),
        ("--srun-args=--no-kill -H localhost", 2, "can have no effect on localhost, which is no node"),
        ("--srun-args=--no-such-flag", 125, "unrecognized option '--no-such-flag'"),
    ],
)
def test_flags_that_would_break_a_step_or_do_nothing_are_refused(slurm, tmp_path, line, status, message):
    ended, output = slurm.salloc(tmp_path, "-N2", "sh", "-c", f"roundel run {line} hostname")
    assert ended == status, output
    assert message in output
