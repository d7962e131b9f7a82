"""How a job ends, and that nothing outlives it. Job.wait checks the latter in every test."""

import fcntl
import signal
import subprocess

import pytest

from harness import program, python, wait_until

# Each worker has a child that has left its session, ignores SIGTERM and holds a lock.
WITH_STUBBORN_CHILD = python("""
    import fcntl, os, signal
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        lock = open("lock", "w")
        fcntl.flock(lock, fcntl.LOCK_SH)
        print("ready")
    signal.pause()
""")

IGNORES_STOP_SIGNALS = ["sh", "-c", "trap '' TERM INT; echo ready; exec sleep 600"]


def is_unlocked(directory):
    with (directory / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("exit 42", 42, "exited with status 42"), ("kill -KILL $$", 137, "was killed by SIGKILL")],
)
def test_a_failed_worker_stops_the_job_and_gives_it_its_status(anywhere, ending, status, words):
    launcher, (a, b, _) = anywhere
    script = f"if [ $RANK = 2 ]; then {ending}; fi; exec sleep 600"
    result = launcher.run("-H", f"{a}:2,{b}:2", "sh", "-c", script, status=status)
    assert result.verdict.endswith(f" s: rank 2 on {b} {words}\n  ranks 0-1, 3 were stopped as a result\n")


def test_a_worker_that_succeeds_early_stops_nobody(roundel):
    job = roundel.start(
        "--verbose", "-np", 2, "sh", "-c", "[ $RANK = 0 ] || { mkfifo go; echo ready; cat go; }"
    )
    job.wait_for("rank 0 on localhost exited with status 0")
    job.wait_for("<stdout>:ready")
    (roundel.directory / "go").write_text("finished\n")
    result = job.wait()
    assert (result.status, result.lines(1)) == (0, ["ready", "finished"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_stop_signal_reaches_each_worker_once(anywhere, number):
    launcher, (a, b, _) = anywhere
    source = """
        import signal
        stops = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
        signal.pthread_sigmask(signal.SIG_BLOCK, stops)
        print("ready")
        print(signal.sigwait(stops).name, signal.sigtimedwait(stops, 0.1))
    """
    job = launcher.start("-H", f"{a},{b}", *python(source), prefix=["env", "--default-signal=HUP"])
    job.wait_for("ready", count=2)
    job.signal_group(number)
    result = job.wait()
    assert result.status == 128 + number
    assert result.lines(0) == result.lines(1) == ["ready", f"{number.name} None"]


def test_sigusr1_is_passed_on_and_an_ignored_sighup_stays_ignored(roundel):
    source = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        print("ready")
        print(signal.sigwait([signal.SIGUSR1]).name)
    """
    job = roundel.start("-np", 1, *python(source), prefix=["nohup"])
    job.wait_for("ready")
    job.launcher.send_signal(signal.SIGHUP)
    job.launcher.send_signal(signal.SIGUSR1)
    result = job.wait()
    assert (result.status, result.lines(0)) == (0, ["ready", "SIGUSR1"])


def test_a_worker_that_ignores_the_signal_is_killed_after_the_grace_period(roundel):
    job = roundel.start("--grace-period", 1, "-np", 1, *IGNORES_STOP_SIGNALS)
    job.wait_for("ready")
    job.launcher.terminate()
    result = job.wait(timeout=10)
    assert result.status == 143
    assert result.seconds > 1


def test_a_second_interrupt_forces_the_stop(roundel):
    job = roundel.start("--verbose", "--grace-period", 600, "-np", 2, *IGNORES_STOP_SIGNALS)
    job.wait_for("<stdout>:ready", count=2)
    job.launcher.send_signal(signal.SIGINT)
    job.wait_for("stopping the workers with SIGINT")
    job.launcher.send_signal(signal.SIGINT)
    assert job.wait().status == 130


def test_what_a_successful_worker_leaves_running_is_ended(anywhere):
    launcher, hosts = anywhere
    result = launcher.run("-H", hosts[0], "sh", "-c", "setsid sleep 600 & echo done", timeout=5)
    assert result.lines(0) == ["done"]


@pytest.mark.parametrize(("number", "status", "linger"), [(signal.SIGINT, 130, 0), (signal.SIGKILL, -9, 8)])
def test_nothing_outlives_an_interrupted_or_killed_launcher(anywhere, number, status, linger):
    launcher, (a, b, _) = anywhere
    job = launcher.start("--grace-period", 0.5, "-H", f"{a},{b}", *WITH_STUBBORN_CHILD)
    job.wait_for("ready", count=2)
    assert not is_unlocked(launcher.directory)
    job.launcher.send_signal(number)
    assert job.wait(linger=linger).status == status
    assert is_unlocked(launcher.directory)


def test_nothing_outlives_a_cut_link(own_cluster):
    ssh, cluster = own_cluster
    job = ssh.start(
        "--grace-period", 0.5, "-H", "h1", *WITH_STUBBORN_CHILD, env={"ROUNDEL_HOST_TIMEOUT": "3"}
    )
    job.wait_for("ready")
    assert not is_unlocked(ssh.directory)
    cluster.run("head", "ip link set h1 down")
    wait_until(lambda: is_unlocked(ssh.directory), "the lock")
    result = job.wait(linger=8)
    assert result.status == 125
    assert "h1 has been silent for 3 s" in result.verdict


def test_a_bad_host_timeout_is_refused(roundel):
    result = roundel.run("-np", 1, "true", env={"ROUNDEL_HOST_TIMEOUT": "1m"}, status=125)
    assert "ROUNDEL_HOST_TIMEOUT must be a whole number of seconds" in result.stderr


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130), (signal.SIGUSR1, 0)]
)
def test_collectives_work_while_a_handler_saves(anywhere, number, status):
    launcher, (a, b, _) = anywhere
    job = launcher.start("--grace-period", 60, "-H", f"{a}:2,{b}", program("saves_on_signal"))
    job.wait_for("ready", count=3)
    job.signal_group(number)
    job.wait_for("saving", count=3)
    (launcher.directory / "saved").touch()
    result = job.wait()
    assert result.status == status
    assert [result.lines(rank)[-1] for rank in range(3)] == 3 * [f"signal {number.value} x 1"]


def test_a_long_save_outlasts_its_wrapper_a_repeated_sigterm_and_every_default_deadline(roundel):
    wrapped = ["sh", "-c", '"$0"; exit 9', program("saves_on_signal")]
    job = roundel.start("--grace-period", 60, "-H", "localhost,127.0.0.2", *wrapped)
    job.wait_for("ready", count=2)
    job.launcher.terminate()
    job.wait_for("saving", count=2)
    job.launcher.terminate()
    # The default grace period is 5 s, and the launcher gives a host 3 s more.
    with pytest.raises(subprocess.TimeoutExpired):
        job.launcher.wait(8.5)
    (roundel.directory / "saved").touch()
    result = job.wait(timeout=30)
    assert result.status == 143
    assert result.lines(0)[-1] == result.lines(1)[-1] == "signal 15 x 1"


def test_a_program_below_a_dead_wrapper_is_killed_after_the_grace_period(roundel):
    job = roundel.start(
        "--grace-period", 0.5, "-np", 2, "sh", "-c", '"$0"; exit 9', program("saves_on_signal")
    )
    job.wait_for("ready", count=2)
    job.launcher.terminate()
    assert "ranks 0-1 were stopped as a result" in job.wait().verdict


@pytest.mark.parametrize("victim", ["agent", "keeper"])
def test_nothing_outlives_a_killed_agent_or_keeper(anywhere, victim):
    launcher, hosts = anywhere
    job = launcher.start("-H", hosts[0], *WITH_STUBBORN_CHILD)
    job.wait_for("ready")
    agent = job.agent(0)
    (agent if victim == "agent" else job.parent_of(agent)).kill()
    result = job.wait(timeout=5, linger=3)
    assert is_unlocked(launcher.directory)
    assert result.status == 125
    assert f"lost the connection to the agent on {hosts[0]}" in result.verdict


def test_sigterm_to_one_agent_stops_the_whole_job(anywhere):
    launcher, (a, b, _) = anywhere
    job = launcher.start("-H", f"{a},{b}", "sh", "-c", "echo ready; exec sleep 600")
    job.wait_for("ready", count=2)
    job.agent(1).kill(signal.SIGTERM)
    result = job.wait(timeout=4)
    assert result.status == 125
    assert f"the agent on {b} was told to stop by SIGTERM" in result.verdict


def test_an_interrupt_ends_a_job_whose_agent_is_frozen(roundel):
    job = roundel.start("--grace-period", 0, "-np", 1, "sh", "-c", "echo ready; exec sleep 600")
    job.wait_for("ready")
    job.agent(0).kill(signal.SIGSTOP)
    job.launcher.terminate()
    assert job.wait(timeout=15).status == 143


def test_an_agent_that_is_frozen_after_the_launcher_has_gone_still_ends(roundel):
    worker = "trap 'touch told' TERM; echo ready; until [ -e done ]; do sleep 0.05; done"
    job = roundel.start("--grace-period", 600, "-np", 1, "sh", "-c", worker)
    job.wait_for("ready")
    agent = job.agent(0)
    job.launcher.kill()
    wait_until((roundel.directory / "told").exists, "the worker to get SIGTERM")
    agent.kill(signal.SIGSTOP)
    (roundel.directory / "done").touch()
    assert job.wait(linger=20).status == -signal.SIGKILL
