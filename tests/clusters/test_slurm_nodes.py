"""`srun roundel run`, on a real Slurm; and launchers that a real launcher starts once for each task."""

import contextlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, ROUNDEL, program, wait_until
from harness.elastic import WORKER, undisturbed
from slurm_cluster import NODES, output_in

SHOW = 'echo "$HOROVOD_HOSTNAME $RANK/$WORLD_SIZE $SLURM_PROCID/$SLURM_NTASKS $SLURM_LOCALID"'
TRAIN = f"sh -c {shlex.quote(f'{SHOW}; exec {program(WORKER)} epochs=2')}"


def submit(slurm, folder, script, *flags):
    return slurm.submit(folder, *(flags or ("-N3",)), "--wrap", script, env={"HOME": folder})


@pytest.mark.parametrize(
    ("flags", "names_resolve", "workers"),
    [
        ("", True, 1),
        ("", False, 1),
        ("--nproc-per-node 2", True, 2),
        ("--nnodes 3 --nproc_per_node 2 --rdzv_id 7 --rdzv_backend c10d --rdzv_endpoint h2:29500", False, 2),
    ],
)
def test_one_task_a_node_makes_one_job(slurm, tmp_path, flags, names_resolve, workers):
    with slurm.resolving() if names_resolve else contextlib.nullcontext():
        job = submit(slurm, tmp_path, f"srun roundel run {flags} {TRAIN}")
        assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    output, size = output_in(tmp_path), 3 * workers
    for rank, (name, slot) in enumerate((name, slot) for name in NODES for slot in range(workers)):
        assert f"[{rank}]<stdout>:{name} {rank}/{size} {rank}/{size} {slot}\n" in output
    assert output.count(f"[0]<stdout>:{undisturbed(2)}\n") == 1


def test_steps_side_by_side_are_separate_jobs(slurm, tmp_path):
    step = "srun --overlap roundel run sh -c 'echo $SLURM_STEP_ID $WORLD_SIZE; touch $SLURM_STEP_ID; "
    step += "until [ -e 0 -a -e 1 ]; do sleep 0.05; done'"
    job = submit(slurm, tmp_path, f"{step} & {step} && wait $!")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert [output_in(tmp_path).count(f":{step} 3\n") for step in (0, 1)] == [3, 3]


@pytest.mark.parametrize("launcher", ["roundel run", ""])
@pytest.mark.parametrize(("flags", "size"), [("--het-group=0-1", 3), ("", 2)])
def test_a_heterogeneous_step_is_one_job_and_says_if_it_lacks_a_component(
    slurm, tmp_path, launcher, flags, size
):
    job = submit(slurm, tmp_path, f"srun {flags} {launcher} {program(WORKER)} epochs=1", "-N2", ":", "-N1")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert f"running as rank 0 of {size} " in output_in(tmp_path)
    assert output_in(tmp_path).count("to train on all, give srun --het-group=0-1") == 3 - size


def test_an_elastic_job_goes_on_without_a_task(slurm, tmp_path):
    job = submit(slurm, tmp_path, f"srun roundel run --min-np 2 {program(WORKER)} until=until step_us=5000")
    wait_until(lambda: "running as rank 0 of 3" in output_in(tmp_path), lambda: output_in(tmp_path), 60)
    for process in slurm.processes_of(job):
        if process.environment.get("SLURMD_NODENAME") == "n08":
            process.kill()
    wait_until(lambda: "running as rank 0 of 2" in output_in(tmp_path), lambda: output_in(tmp_path), 60)
    (tmp_path / "until").touch()
    slurm.await_end(job)
    assert " exact\n" in output_in(tmp_path)


def test_nodes_that_share_no_home_take_the_key_from_a_variable(slurm, tmp_path):
    run = f"srun sh -c 'HOME=/nowhere exec roundel run {program(WORKER)} epochs=1'"
    job = submit(slurm, tmp_path, f"""roundel keygen key; ROUNDEL_KEY=$(bash -c 'echo "$(<key)"') {run}""")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert "running as rank 0 of 3 " in output_in(tmp_path)


@pytest.mark.parametrize(
    ("allocation", "flags", "complaint"),
    [
        ("-N3 -n6", "", "6 times for a job of 3 nodes; give srun --ntasks-per-node=1"),
        ("-N1 -n2", "-np 2", "srun has started this launcher 2 times, and each would start the whole job"),
        ("-N2", "--nnodes 1", "srun has started this launcher 2 times, and each would start the whole job"),
        ("-N2", "-H a,n08", "-H does not go with srun"),
        ("-N2", "--rdzv-endpoint localhost", "so each node would be its own master"),
    ],
)
def test_srun_never_makes_separate_trainings_in_silence(slurm, tmp_path, allocation, flags, complaint):
    job = submit(slurm, tmp_path, f"srun roundel run {flags} touch trained", *allocation.split())
    assert slurm.await_end(job) == ("FAILED", 2)
    assert complaint in output_in(tmp_path)
    assert not (tmp_path / "trained").exists()


@pytest.mark.parametrize(("allocation", "flags"), [("-N1 -n2", ""), ("-N2", "--pty")])
def test_a_shell_in_the_first_task_starts_one_job_on_the_allocation(slurm, tmp_path, allocation, flags):
    (tmp_path / "shell").write_text(
        "[ $SLURM_PROCID != 0 ] || roundel run sh -c 'touch $RANK-of-$WORLD_SIZE'; :"
    )
    on_terminal = f"{shutil.which('script')} -qec 'srun {flags} sh shell' /dev/null"
    job = submit(slurm, tmp_path, on_terminal, *allocation.split())
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*-of-*")) == ["0-of-2", "1-of-2"], output_in(tmp_path)


@pytest.mark.parametrize("wrapper", ["", "sh -c '\"$@\"; :' -"])
def test_a_step_from_an_interactive_shell_is_one_job(slurm, tmp_path, wrapper):
    job = submit(slurm, tmp_path, f"SLURM_PTY_PORT=1 srun {wrapper} roundel run --nproc-per-node 2 {TRAIN}")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert "running as rank 0 of 6 " in output_in(tmp_path)


def test_a_node_rank_that_the_batch_script_has_expanded_is_refused(slurm, tmp_path):
    line = "srun -K roundel run --nnodes 2 --node-rank $SLURM_PROCID --master-addr h1 touch trained"
    assert slurm.await_end(submit(slurm, tmp_path, line, "-N2"))[0] == "FAILED"
    assert "--node-rank is 0 in task 1 of srun" in output_in(tmp_path)


def test_standalone_asks_for_a_job_in_each_task(slurm, tmp_path):
    job = submit(slurm, tmp_path, "srun roundel run --standalone -np 2 sh -c 'echo $WORLD_SIZE'", "-N2")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert output_in(tmp_path).count("[1]<stdout>:2\n") == 2
    assert "each runs a job of its own" in output_in(tmp_path)


@pytest.mark.parametrize(
    "launcher",
    [
        "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2",
        "mpirun.mpich -n 2",
        "{python} -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --no-python",
    ],
)
def test_a_launcher_under_another_is_refused(slurm, tmp_path, launcher):
    words = [*launcher.format(python=sys.executable).split(), ROUNDEL, "run", "-np", "2", "true"]
    done = subprocess.run(slurm.cluster.on_head(words, tmp_path), capture_output=True, text=True, timeout=120)
    assert done.returncode != 0
    assert "has started this launcher several times" in done.stderr


def test_nodes_run_in_apptainer_containers_on_hosts_that_lack_the_program(slurm, tmp_path):
    image = tmp_path / "image"
    programs = {"roundel": ROUNDEL, "train": program(WORKER), "sh": "/bin/busybox"}
    listed = subprocess.run(["ldd", ROUNDEL, program(WORKER)], capture_output=True, text=True, check=True)
    files = {image / "bin" / name: path for name, path in programs.items()}
    for library in re.findall(r"(/\S+) \(0x", listed.stdout):
        files[image / library[1:] if "/ld-" in library else image / "lib" / Path(library).name] = library
    for copy, original in files.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(original, copy)
    for folder in ("etc", "proc", "sys", "dev", "tmp", "var/tmp", "root"):
        (image / folder).mkdir(parents=True)
    enter = f"{ROOT}/.venv/clusters/bin/apptainer --silent exec --no-privs --home {tmp_path} {image}"
    job = submit(slurm, tmp_path, f"srun {enter} /bin/roundel run --nproc-per-node 2 /bin/train epochs=2")
    assert slurm.await_end(job) == ("COMPLETED", 0), output_in(tmp_path)
    assert "running as rank 0 of 6 " in output_in(tmp_path)
    assert f"[0]<stdout>:{undisturbed(2)}\n" in output_in(tmp_path)
