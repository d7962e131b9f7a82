"""The ways to ask Slurm for GPUs, on three nodes with four each. NVML's stand-in shows all twelve."""

import collections
import re
import shlex
import shutil

import pytest

from harness import ROUNDEL
from harness.gpus import Gpus
from slurm_cluster import output_in

SHOW = 'echo "gpus $SLURMD_NODENAME $LOCAL_RANK $CUDA_VISIBLE_DEVICES"'
RUN = f"roundel run sh -c {shlex.quote(SHOW)}"


@pytest.fixture
def env(gpu_slurm, tmp_path):
    gpus = Gpus(tmp_path)
    for host in gpu_slurm.cluster.hosts:
        gpus.give(host, 4)
    (tmp_path / "scontrol").symlink_to(shutil.which("scontrol"))
    return {**gpus.env, "PATH": f"{gpu_slurm.path}:{tmp_path}"}


def devices_by_node(output):
    """The device of each worker, having checked that no two share one."""
    devices = collections.defaultdict(list)
    for node, slot, visible in re.findall(r"<stdout>:gpus (\w+) (\d+) (.*)", output):
        assert int(slot) < len(re.findall(r"\d+", visible)), output
        devices[node].append(int(visible.split(",")[int(slot)]))
    assert all(len(set(each)) == len(each) for each in devices.values()), output
    return devices


def workers_by_node(output):
    return sorted(map(len, devices_by_node(output).values()), reverse=True)


def run_batch(slurm, folder, env, request, script=RUN):
    job = slurm.submit(folder, *request.split(), "--wrap", script, env=env)
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(folder)
    return output_in(folder)


REQUESTS = {
    "-N2 --ntasks-per-node=4 --gpus-per-task=1": [4, 4],
    "-N2 -n5 --gpus-per-task=1": [4, 1],
    "-N2 -n2 -c2 --gpus-per-task=2": [2, 2],
    "-N2 --gpus=8": [4, 4],
    "-N2 --gpus=7": [4, 3],
    "-N2 -n7 --gpus=7": [4, 3],
    "-N2 --gpus-per-node=3 --cpus-per-gpu=2 --mem-per-gpu=500": [3, 3],
    "-N2 --gpus=5 --cpus-per-gpu=2 --mem-per-gpu=500": [4, 1],
    "-N2 -n8 --gres=gpu:4": [4, 4],
    "-n7 --ntasks-per-gpu=1": [4, 3],
    "-N2 --gpus=8 --ntasks-per-gpu=1": [4, 4],
    "-N2 -n4 --sockets-per-node=1 --gpus-per-socket=2": [2, 2],
    "-N2 --ntasks-per-node=2 --gpus-per-node=2 --gpu-bind=single:1": [2, 2],
    "-N2 --exclusive": [4, 4],
    "-N2 --exclusive --gpus-per-node=2": [2, 2],
    "-N2 --exclusive --gpus=3": [2, 1],
    "-N2 --exclusive --ntasks-per-node=3 --gpus-per-task=1": [3, 3],
    "-N1 -n3 --gpus-per-task=1": [3],
    "-N1 --gpus=3 --cpus-per-gpu=2": [3],
}


@pytest.mark.parametrize(("flags", "workers"), REQUESTS.items())
def test_each_worker_has_a_gpu_of_its_own(gpu_slurm, tmp_path, env, flags, workers):
    assert workers_by_node(run_batch(gpu_slurm, tmp_path, env, flags)) == workers


@pytest.mark.parametrize("flags", ["--gres=gpu:v100:2", "--gpus=v100:2", "-n2 --gpus-per-task=v100:1"])
def test_gpus_are_of_the_type_that_was_asked_for(gpu_slurm, tmp_path, env, flags):
    _, output = gpu_slurm.salloc(tmp_path, "--exclusive", *flags.split(), *shlex.split(RUN), env=env)
    assert sorted(devices_by_node(output)["g3"]) == [2, 3], output


def test_a_request_may_come_from_a_variable(gpu_slurm, tmp_path, env):
    assert workers_by_node(run_batch(gpu_slurm, tmp_path, env | {"SBATCH_GPUS": 7}, "-N2")) == [4, 3]
    env["SALLOC_GPUS_PER_TASK"] = 1
    status, output = gpu_slurm.salloc(tmp_path, "-N2", "-n8", *shlex.split(RUN), env=env)
    assert (status, workers_by_node(output)) == (0, [4, 4]), output


@pytest.mark.parametrize(("flags", "workers"), [("-N1 --gpus=3", [3]), ("-N2 -n8 --gres=gpu:4", [4, 4])])
def test_salloc_on_a_login_node(gpu_slurm, tmp_path, env, flags, workers):
    status, output = gpu_slurm.salloc(tmp_path, *flags.split(), *shlex.split(RUN), env=env)
    assert (status, workers_by_node(output)) == (0, workers), output


def test_more_tasks_than_gpus_do_not_share_them_unless_np_says_so(gpu_slurm, tmp_path, env):
    script = f"{RUN}; roundel run -np 8 --dry-run"
    output = run_batch(gpu_slurm, tmp_path, env, "-N2 --gpus-per-node=2 --ntasks-per-node=4", script)
    assert workers_by_node(output) == [2, 2]
    assert "more tasks (8) than GPUs (4), so each GPU gets one worker; -np 8 starts" in output
    assert re.search(r"4-7 +g\d +4 +- +srun --gres=gpu:2\n", output)


def test_no_flag_makes_workers_share_gpus_in_silence(gpu_slurm, tmp_path, env):
    script = (
        f"roundel run --min-np 4 -np 8 --max-np 16 --slots-per-host 2 sh -c {shlex.quote(SHOW)}; "
        "roundel run -np 8 --spares 1 --dry-run; echo status $?; roundel run -np 9 --dry-run"
    )
    output = run_batch(gpu_slurm, tmp_path, env, "-N2 --gpus-per-node=4", script)
    assert workers_by_node(output) == [4, 4]
    assert "--slots-per-host has no effect" in output
    assert re.search(r"GPUs for 8 workers, which leaves too few for --spares 1; .*\nstatus 2\n", output)
    assert "-np asks for 9 workers, but the Slurm job has GPUs for 8" in output


def test_a_component_without_gpus_gets_no_worker(gpu_slurm, tmp_path, env):
    flags = ["-N2", "-n8", "--gres=gpu:4", "--exclude=g3", ":", "-n2", "--exclude=g1,g2"]
    status, output = gpu_slurm.salloc(tmp_path, *flags, *shlex.split(RUN), env=env)
    assert (status, workers_by_node(output)) == (0, [4, 4]), output
    assert "no worker runs on g3, where the Slurm job has no GPU" in output


def test_a_launcher_that_is_a_steps_one_task(gpu_slurm, tmp_path, env):
    del env["NVML_STAND_IN"]  # As with another maker's GPUs, which only Slurm counts.
    script = f"srun -N1 -n1 --gpus=2 {RUN}"
    assert workers_by_node(run_batch(gpu_slurm, tmp_path, env, "-N1 --gpus=4", script)) == [2]
    script = f"srun -N1 -n1 --ntasks-per-node=1 sh -c {shlex.quote(RUN + '; exit')}"
    output = run_batch(gpu_slurm, tmp_path, env, "-N2 --ntasks-per-node=4 --gpus-per-task=1", script)
    assert workers_by_node(output) == [4, 4]
    assert "it uses all 2 of the Slurm job; to keep to this step's resources, add --standalone" in output


def test_a_heterogeneous_job_runs_on_all_its_components(gpu_slurm, tmp_path, env):
    flags = ["-N1", "-n2", "--gpus-per-task=v100:1", "--mem=300", ":", "-N2", "--gpus=7", "--exclusive"]
    sizes = 'echo "$SLURM_NTASKS $SLURM_NNODES $SLURM_JOB_NUM_NODES $SLURM_JOB_NODELIST"'
    line = ["roundel", "run", "sh", "-c", f"{SHOW}; {sizes}"]
    (tmp_path / "job").write_text(f"#!/bin/sh\n{shlex.join(line)}\n")
    job = gpu_slurm.submit(tmp_path, *flags, "job", env=env)
    assert gpu_slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert workers_by_node(output_in(tmp_path)) == [4, 3, 2]
    assert len(re.findall(r"<stdout>:9 3 3 g\[", output_in(tmp_path))) == 9
    status, output = gpu_slurm.salloc(tmp_path, *flags, *line, env=env)
    assert (status, workers_by_node(output)) == (0, [4, 3, 2]), output


def test_components_that_share_a_node_or_are_another_jobs(gpu_slurm):
    line = f"SLURM_HET_SIZE=2 SLURM_JOB_NODELIST=own[1-2] {ROUNDEL} run -np 2 --dry-run 2>&1 || true"
    for group in range(2):
        line = f"SLURM_JOB_ID_HET_GROUP_{group}={group + 8} SLURM_JOB_NODELIST_HET_GROUP_{group}=g1 {line}"
    assert "heterogeneous job share the node g1" in gpu_slurm.run(f"SLURM_JOB_ID=8 {line}")
    assert re.search(r"\n1 +own2 ", gpu_slurm.run(f"SLURM_JOB_ID=100000 {line}"))


def test_without_scontrol_only_a_count_for_each_node_works(gpu_slurm, tmp_path, env):
    del env["PATH"]
    status, output = gpu_slurm.salloc(tmp_path, "-N2", "--gpus-per-node=3", *shlex.split(RUN), env=env)
    assert (status, workers_by_node(output)) == (0, [3, 3]), output
    status, output = gpu_slurm.salloc(tmp_path, "-N2", "-n4", "--gpus-per-task=1", *shlex.split(RUN), env=env)
    assert status == 2
    assert "only scontrol can tell which node has how many GPUs" in output
