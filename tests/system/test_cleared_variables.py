"""Workers below a wrapper that clears the variables never train alone in silence."""

import shutil
import subprocess

import pytest

from harness import ROUNDEL, program
from harness.needs import AS_ROOT, need_namespaces, need_programs, need_root

HELLO = program("hello_c")
RESTORED = "a wrapper has cleared this worker's variables"
ALONE = "this process runs alone, as a job of one"


@pytest.mark.parametrize(
    "wrapper",
    [
        ["env", "-i"],
        ["sh", "-c", 'env -i setsid -w "$@" </dev/null | cat', "-"],
        ["unshare", "--pid", "--fork", "--mount-proc", "env", "-i"],
    ],
    ids=["exec", "session", "container"],
)
def test_they_find_their_agent(ssh, wrapper):
    if wrapper[0] == "unshare":
        need_root("make a PID namespace for the same user")
    result = ssh.run("-np", 3, "-H", "h1:2,h2:1", *wrapper, HELLO)
    assert [result.lines(rank) for rank in range(3)] == [[f"rank {rank} of 3: sum 6"] for rank in range(3)]
    assert result.stderr.count(RESTORED) == 2


def test_below_two_launchers_they_join_the_inner_job(roundel):
    result = roundel.run("-np", 1, ROUNDEL, "run", "-np", 4, "--no-tags", "env", "-i", HELLO)
    assert sorted(result.lines(0)) == [f"rank {rank} of 4: sum 10" for rank in range(4)]


def test_one_that_is_meant_to_run_alone_does(roundel):
    result = roundel.run("-np", 2, "env", "-i", "ROUNDEL_ALONE=1", HELLO)
    assert (result.lines(0), result.lines(1), result.stderr) == (*[["rank 0 of 1: sum 1"]] * 2, "")


def test_a_program_that_never_uses_roundel_gets_nothing(roundel):
    result = roundel.run("-np", 2, "env", "-i", shutil.which("env"))
    assert (result.stdout, result.stderr) == ("", "")


def test_as_another_user_they_fail_unless_one_is_the_whole_job(roundel):
    need_root("become another user")
    wrapper = ["setpriv", "--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    command = [*wrapper, "env", "-i", HELLO]
    assert "If sudo or su is in its command" in roundel.run("-np", 2, *command, status=1).stderr
    result = roundel.run("-np", 1, *command)
    assert (result.lines(0), result.stderr) == (["rank 0 of 1: sum 1"], "")


def test_one_that_cannot_reach_its_agent_says_so(roundel):
    need_namespaces()
    result = roundel.run("-np", 2, "unshare", *AS_ROOT, "--net", "env", "-i", HELLO)
    assert result.stderr.count(f"{ALONE}: roundel has started it") == 2


@pytest.mark.parametrize(("flags", "warnings"), [([], 1), (["-e", "ROUNDEL_AGENT"], 0)])
def test_a_container_that_is_given_no_variable_is_pointed_out(roundel, tmp_path, flags, warnings):
    (tmp_path / "docker").symlink_to(shutil.which("true"))
    result = roundel.run("-np", 3, "./docker", "run", *flags, "image")
    assert result.stderr.count("each container will run by itself") == warnings


@pytest.mark.parametrize(
    "launcher", [["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe"], ["mpirun.mpich"]]
)
def test_below_mpirun_they_say_that_they_run_alone(cluster, tmp_path, launcher):
    need_programs(launcher[0])
    script = f"env -i {HELLO}; env -i ROUNDEL_ALONE=1 {HELLO}"
    command = cluster.on_head([*launcher, "-np", "2", "sh", "-c", script], tmp_path)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=60)
    assert done.stdout.count("rank 0 of 1") == 4
    assert done.stderr.count(f"{ALONE}: mpirun has started it") == 2
