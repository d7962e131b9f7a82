"""How a job ends, and that nothing outlives it. Job.wait checks the latter in every test."""

import os
import signal

import pytest

from harness import python

# Each worker has a child that has left its session and ignores SIGTERM.
WITH_STUBBORN_CHILD = python("""
    import os, signal
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        print("ready")
    signal.pause()
""")

IGNORES_STOP_SIGNALS = ["sh", "-c", "trap '' TERM INT; echo ready; exec sleep 600"]


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [("exit 42", 42, "exited with status 42"), ("kill -KILL $$", 137, "was killed by SIGKILL")],
)
def test_a_failed_worker_stops_the_job_and_gives_it_its_status(anywhere, ending, status, words):
    launcher, (a, b, _) = anywhere
    script = f"if [ $RANK = 2 ]; then {ending}; fi; exec sleep 600"
    result = launcher.run("-H", f"{a}:2,{b}:2", "sh", "-c", script, status=status)
    assert result.verdict.endswith(f" s: rank 2 on {b} {words}\n  ranks 0-1, 3 were stopped as a result\n")
    assert result.seconds < 4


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
    os.killpg(job.launcher.pid, number)  # As a terminal does it.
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
    job = roundel.start("-np", 1, *IGNORES_STOP_SIGNALS)
    job.wait_for("ready")
    job.launcher.terminate()
    result = job.wait(timeout=10)
    assert result.status == 143
    assert result.seconds > 5


def test_a_second_interrupt_forces_the_stop(roundel):
    job = roundel.start("--verbose", "-np", 2, *IGNORES_STOP_SIGNALS)
    job.wait_for("<stdout>:ready", count=2)
    job.launcher.send_signal(signal.SIGINT)
    job.wait_for("stopping the workers with SIGINT")
    job.launcher.send_signal(signal.SIGINT)
    assert job.wait(timeout=3).status == 130


def test_what_a_successful_worker_leaves_running_is_ended(anywhere):
    launcher, hosts = anywhere
    result = launcher.run("-H", hosts[0], "sh", "-c", "setsid sleep 600 & echo done", timeout=5)
    assert result.lines(0) == ["done"]


def test_nothing_outlives_a_killed_launcher(anywhere):
    launcher, (a, b, _) = anywhere
    job = launcher.start("-H", f"{a},{b}", *WITH_STUBBORN_CHILD)
    job.wait_for("ready", count=2)
    job.launcher.kill()
    assert job.wait(linger=8).status == -signal.SIGKILL


@pytest.mark.parametrize("victim", ["agent", "keeper"])
def test_nothing_outlives_a_killed_agent_or_keeper(anywhere, victim):
    launcher, hosts = anywhere
    job = launcher.start("-H", hosts[0], *WITH_STUBBORN_CHILD)
    job.wait_for("ready")
    agent = job.agent(0)
    os.kill(agent.pid if victim == "agent" else agent.parent, signal.SIGKILL)
    result = job.wait(timeout=5, linger=3)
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
    job = roundel.start("-np", 1, "sh", "-c", "echo ready; exec sleep 600")
    job.wait_for("ready")
    job.agent(0).kill(signal.SIGSTOP)
    job.launcher.terminate()
    assert job.wait(timeout=15).status == 143
