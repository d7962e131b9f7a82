"""`srun python train.py` on a real Slurm: the tasks form a job by themselves."""

import shlex
import signal
import sys

import pytest

from adopted import NUMPY_WORKER, check_training
from harness import program, wait_until
from slurm_cluster import output_in

WORKER = shlex.join(NUMPY_WORKER)


def run(slurm, folder, allocation, script):
    job = slurm.submit(folder, *allocation.split(), "--wrap", script, env={"HOME": folder})
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(folder)
    wait_until(lambda: not slurm.processes_of(job), lambda: slurm.processes_of(job))
    return output_in(folder)


@pytest.mark.parametrize(("mpi", "needs_key"), [("none", True), ("pmi2", True), ("pmix", False)])
def test_the_tasks_of_an_uneven_step_train_together(slurm, tmp_path, mpi, needs_key):
    output = run(slurm, tmp_path, "-w n08,n09 -n5", f"srun --mpi={mpi} {WORKER} train")
    check_training(output, ["h2"] * 3 + ["h3"] * 2)
    assert (tmp_path / ".config" / "roundel" / "key").exists() == needs_key


def test_mpi4py_shares_a_step_with_cyclic_ranks(slurm, tmp_path):
    script = f"srun --mpi=pmix --distribution=cyclic {WORKER} beside_mpi init-first"
    check_training(run(slurm, tmp_path, "-w n08,n09 --ntasks-per-node=2", script), ["h2", "h3"] * 2)


def test_a_rank_works_on_when_the_other_node_has_finished(slurm, tmp_path):
    output = run(slurm, tmp_path, "-w n08,n09 -n2", f"srun {WORKER} finish_apart 0")
    assert "the last of 2 has finished" in output
    assert "roundel: job failed" not in output


def test_workers_can_use_collectives_after_a_signal_to_the_step(slurm, tmp_path):
    (tmp_path / "go").touch()
    job = slurm.submit(
        tmp_path, "-w", "n08,n09", "-n2", "--wrap", f"srun {WORKER} loop", env={"HOME": tmp_path}
    )
    wait_until(lambda: output_in(tmp_path).count("ready") == 2, lambda: output_in(tmp_path))
    # As Slurm does where it tracks a step by its cgroup.
    for process in sorted(slurm.processes_of(job), key=lambda process: process.name == "python"):
        if process.name.startswith("roundel") or process.name == "python":
            process.kill(signal.SIGTERM)
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    check_training(output_in(tmp_path), ["h2", "h3"])


def test_srun_still_ends_a_step_with_a_failed_rank(slurm, tmp_path):
    script = f"srun --kill-on-bad-exit {WORKER} crash"
    job = slurm.submit(tmp_path, "-w", "n08,n09", "-n2", "--wrap", script, env={"HOME": tmp_path})
    wait_until(lambda: "task 1: Killed" in output_in(tmp_path), lambda: output_in(tmp_path), 30)
    assert slurm.await_end(job)[0] != "COMPLETED"
    wait_until(lambda: not slurm.processes_of(job), lambda: slurm.processes_of(job))


def test_the_master_names_the_ranks_of_a_node_that_never_comes(slurm, tmp_path):
    script = f"srun sh -c '[ $SLURM_NODEID = 1 ] || exec {program('hello_c')}'"
    variables = {"HOME": tmp_path, "HOROVOD_START_TIMEOUT": 2}
    job = slurm.submit(tmp_path, "-w", "n08,n09", "--ntasks-per-node=2", "--wrap", script, env=variables)
    assert slurm.await_end(job)[0] == "FAILED"
    assert "ranks 2-3 did not come within 2 s" in output_in(tmp_path)


def test_a_torchrun_in_each_task_is_a_job_of_its_own_and_says_so(slurm, tmp_path):
    torchrun = f"{sys.executable} -m torch.distributed.run --standalone --nproc-per-node 2 --no-python"
    output = run(slurm, tmp_path, "-w n08,n09 -n2", f"srun {torchrun} {program('hello_c')}")
    assert output.count("of 2: sum 3") == 4
    assert "2 times (SLURM_STEP_NUM_TASKS says so), but this job has 1 of them" in output


def test_a_heterogeneous_step_is_one_job(slurm, tmp_path):
    script = f"srun --het-group=0,1 {WORKER} train"
    output = run(slurm, tmp_path, "-w a -n1 : -w n09 -n2", script)
    check_training(output, ["h1", "h3", "h3"])
