"""Slurm's tasks below a wrapper that clears the variables."""

import shutil

from harness import ROUNDEL, program
from slurm_cluster import output_in


def test_tasks_say_that_they_run_alone_but_a_batch_script_does_not(slurm, tmp_path):
    command = f"{shutil.which('env')} -i {program('hello_c')}"
    job = slurm.submit(tmp_path, "-N2", "--wrap", f"{command} && srun {command}")
    assert slurm.await_end(job) == ("COMPLETED", 0)
    assert output_in(tmp_path).count("rank 0 of 1") == 3
    assert output_in(tmp_path).count("runs alone, as a job of one: srun has started it") == 2


def test_launchers_say_that_each_runs_a_job_of_its_own(slurm, tmp_path):
    launcher = f"{shutil.which('env')} -i {ROUNDEL} run -np 1"
    script = f"{launcher} /bin/true && srun {launcher} /bin/true && srun {launcher} --standalone /bin/true"
    assert slurm.await_end(slurm.submit(tmp_path, "-N2", "--wrap", script)) == ("COMPLETED", 0)
    assert output_in(tmp_path).count("srun has started this launcher, but a wrapper has cleared") == 2
