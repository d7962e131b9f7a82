"""What the launcher says about a job that has stopped making progress."""

import signal

from harness import program

WARN = "--stall-check-warning-time-seconds"
STOP = "--stall-check-shutdown-time-seconds"


def release(job):
    job.launcher.send_signal(signal.SIGUSR1)
    result = job.wait()
    assert result.status == 0, result
    return result


def test_ranks_that_wait_for_different_operations_are_reported_once_and_may_still_go_on(anywhere):
    launcher, (a, b, _) = anywhere
    # The warning time is an hour, so this report does not come from it.
    job = launcher.start(
        "-np", 3, "-H", f"{a}:2,{b}:1", WARN, 3600, program("stalling"), "loss", "loss", "accuracy"
    )
    job.wait_for("every rank waits for an operation that another has not submitted")
    verdict = release(job).verdict
    assert verdict.count("every rank waits") == 1
    assert "  ranks 0-1: allreduce 'loss', which is missing on rank 2\n" in verdict
    assert "  rank 2: allreduce 'accuracy', which is missing on ranks 0-1\n" in verdict


def test_a_rank_that_does_not_arrive_is_reported_as_running_with_its_last_operation(anywhere):
    launcher, (a, b, _) = anywhere
    job = launcher.start(
        "-np", 4, "-H", f"{a}:2,{b}:2", WARN, 2, program("stalling"), "step", "step", "idle", "join"
    )
    job.wait_for("Missing ranks:")
    result = release(job)
    assert f"s for rank 2 on {b}. Missing ranks:\n  2: [allreduce 'step']\n" in result.verdict
    assert f"rank 2 on {b} is running. Its last operation was barrier 'warm-up'" in result.verdict
    assert all(result.lines(rank, "stderr") == [] for rank in range(4))


def test_a_stopped_rank_is_reported_as_frozen_and_the_job_survives_it(anywhere):
    launcher, (a, b, _) = anywhere
    job = launcher.start("-np", 3, "-H", f"{a}:2,{b}:1", WARN, 1, program("stalling"), "step", "step", "idle")
    job.wait_for("ready", count=3)
    frozen = job.worker(2)
    frozen.kill(signal.SIGSTOP)
    job.wait_for(
        f"rank 2 on {b} is frozen or cut off: it does not answer. "
        "The last operation to finish was barrier 'warm-up'"
    )
    frozen.kill(signal.SIGCONT)
    release(job)


def test_the_shutdown_time_fails_the_operations_and_the_job(roundel):
    result = roundel.run("-np", 3, WARN, 1, STOP, 2, program("stalling"), "step", "idle", "step", status=125)
    assert "  1!: [allreduce 'step']" in result.verdict
    assert "s for rank 1 on localhost, which is the stall shutdown time" in result.verdict
    for rank in (0, 2):
        assert result.lines(rank)[-1].startswith("allreduce 'step' failed: allreduce 'step' has waited")


def test_a_rank_that_never_calls_init_is_named(roundel):
    command = f'[ "$RANK" = 1 ] && exec sleep 600; exec {program("stalling")} idle idle'
    times = {"HOROVOD_STALL_CHECK_TIME_SECONDS": "1", "HOROVOD_STALL_SHUTDOWN_TIME_SECONDS": "2"}
    result = roundel.run("-np", 2, "sh", "-c", command, env=times, status=125)
    assert "s for rank 1 on localhost to call it too\n" in result.verdict


def test_a_shutdown_time_below_the_warning_time_is_ignored_with_a_warning(roundel):
    assert "shutdown time of 5 s is ignored" in roundel.run("-np", 1, STOP, 5, "true").verdict
