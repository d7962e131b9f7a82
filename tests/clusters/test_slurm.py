"""Jobs in the allocations of a real Slurm, whose nodes have names that resolve nowhere, and refuse SSH."""

import json
import re
import shlex
import shutil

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


def test_a_launcher_under_srun_says_to_leave_srun_out(slurm, tmp_path):
    job = slurm.submit(tmp_path, "-N2", "--wrap", "srun roundel run hostname")
    assert slurm.await_end(job) == ("FAILED", 2)
    assert "call `roundel run` without srun" in output_in(tmp_path)
