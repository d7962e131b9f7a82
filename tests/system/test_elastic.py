"""Elastic jobs that lose and gain workers and hosts. Each must end with the result of an undisturbed run."""

import re
import signal

import pytest

from harness import program, wait_until
from harness.elastic import EXIT_WITH_0, FAIL_TO_SAVE, HANG, ElasticJob


def test_a_killed_worker_is_replaced_and_the_survivors_keep_their_processes(anywhere):
    launcher, (a, b, _) = anywhere
    job = ElasticJob(launcher, "-H", f"{a}:1,{b}:2", "--min-np", 2)
    job.await_size(3)
    first, victim, third = *job.workers(a), *job.workers(b)
    victim.kill()
    job.await_size(3)
    assert {first.pid, third.pid} < {worker.pid for worker in job.workers()}
    result = job.finish()
    recovery = r"going on with \d workers from commit \d+, 1 step lost, after \d+ ms"
    assert re.search(f"rank 1 on {b} was killed by SIGKILL.*; {recovery}", result.verdict), result
    # The worker in slot 1 keeps it, although it was its host's only one for a while.
    assert result.lines(2)[0] == "planned as rank 2 of 3 in slot 1"
    assert "planned as rank 1 of 3 in slot 0" in result.lines(1)[1:]


def test_one_host_can_be_elastic_and_steps_since_the_commit_are_counted(roundel):
    job = ElasticJob(roundel, "-np", 2, "--min-np", 1, settings="every=1000000")
    job.await_size(2)
    job.workers()[0].kill()
    assert job.await_size(2)
    verdict = job.finish().verdict
    assert re.search(r"rank 0 on localhost was killed.* from commit 0, ([2-9]|\d\d+) steps lost", verdict)


def test_each_sample_is_committed_once_as_the_job_goes_3_2_4(anywhere):
    launcher, (a, b, c) = anywhere
    job = ElasticJob(launcher, "-np", 3, "--min-np", 2, hosts=f"{a}:2 {b}:1", settings="every=3")
    job.await_size(3)
    job.list_hosts(f"{a}:2")
    job.await_size(2)
    job.list_hosts(f"{a}:2 {c}:2")
    job.await_size(4)
    for worker in job.workers(c):
        worker.kill()
    job.await_size(4)
    result = job.finish()
    assert re.search(
        f"{b} is no longer listed; going on with 2 workers from commit \\d+, 0 steps lost", result.verdict
    )
    assert "dismissed" in result.lines(2)


def test_a_bad_run_of_the_discovery_script_changes_nothing(roundel):
    job = ElasticJob(
        roundel, "-np", 2, "--start-timeout", 3, "--slots-per-host", 1, hosts="localhost 127.0.0.2"
    )
    job.await_size(2)
    for script, warning in [
        ("echo quota exceeded >&2; exit 7", "exited with status 7: quota exceeded; its last good list holds"),
        ("sleep 600", "has not ended after 3 s"),
        ("echo '<html>Bad gateway</html>'", "printed something other than hosts"),
        (
            "[ -e emptied ] && printf '%s\\n' 127.0.0.2 '' localhost localhost; touch emptied",
            "printed no host",
        ),
    ]:
        job.set_script(script)
        job.job.wait_for(warning)
    job.list_hosts("127.0.0.3 127.0.0.2 localhost")
    assert job.await_size(3)["tag"] == "0"
    assert len(job.generations()) == 2
    assert "rank 2 on 127.0.0.3 joined" in job.finish().verdict


def test_a_discovered_host_needs_a_slot_count(roundel):
    result = roundel.run("-np", 1, "--host-discovery-script", "echo localhost", "true", status=125)
    assert "has no slot count; print NAME:SLOTS, or use --slots-per-host" in result.verdict


def test_a_planned_removal_costs_no_penalty_and_a_host_that_always_crashes_is_banned(ssh):
    crash = '[ "$HOROVOD_HOSTNAME" = h3 ] && { echo crash; exit 9; }'
    job = ElasticJob(ssh, "-np", 2, "--min-np", 1, hosts="h1:1 h2:1", wrapper=crash)
    job.await_size(2)
    job.list_hosts("h1:1 h3:1")
    job.await_size(1)
    job.list_hosts("h1:1 h2:1 h3:1")
    job.await_size(2)
    job.job.wait_for("slot 0 on h3 is set aside, since 5 workers in a row have failed there")
    assert job.finish().stdout.count(":crash\n") == 5


def test_ban_host_drops_the_whole_host_until_its_cooldown_ends(roundel):
    flags = ("--min-np", 1, "--on-failure", "ban-host", "--blacklist-cooldown-range", 1, 2)
    job = ElasticJob(roundel, "-H", "localhost:1,127.0.0.2:2", *flags)
    job.await_size(3)
    job.workers("127.0.0.2")[0].kill()
    job.await_size(1)
    job.await_size(3)
    assert "dismissed" in job.finish().lines(2)


def test_the_state_comes_from_a_survivor_when_rank_0s_host_dies_as_another_joins(ssh):
    job = ElasticJob(ssh, "-np", 2, "--min-np", 2, hosts="h1:1 h2:1", settings="gate=gate")
    job.await_size(2)
    job.list_hosts("h3:1 h1:1 h2:1")
    job.job.wait_for("planned as rank 2 of 3")
    job.agent("h1").kill()
    job.list_hosts("h3:1 h2:1")
    (job.directory / "gate").touch()
    resumed = job.await_size(2)
    assert resumed["tag"] == "1"
    assert int(resumed["step"]) > 0
    assert "reset to rank 1 of 2" in job.finish().lines(2)


def test_the_last_holder_hands_the_state_over_when_all_hosts_are_swapped(roundel):
    job = ElasticJob(roundel, "-np", 2, hosts="127.0.0.2:2")
    job.await_size(2)
    job.list_hosts("127.0.0.3:2")
    assert int(job.await_size(2)["step"]) > 0
    wait_until(lambda: not job.workers("127.0.0.2"), "the old workers to exit")
    job.finish()


def test_the_others_train_on_while_a_newcomer_starts_and_its_death_costs_them_nothing(roundel):
    job = ElasticJob(roundel, "-np", 2, hosts="localhost:2", settings="gate=gate")
    job.await_size(2)
    job.list_hosts("localhost:2 127.0.0.2:1")
    job.job.wait_for("planned as rank 2 of 3")
    job.workers("127.0.0.2")[0].kill()
    job.job.wait_for("planned as rank 2 of 3", count=2)
    assert len(job.generations()) == 1
    (job.directory / "gate").touch()
    assert int(job.await_size(3)["step"]) > 10
    result = job.finish()
    assert "was killed by SIGKILL before it had joined" in result.verdict
    assert [result.lines(rank).count(f"reset to rank {rank} of 3") for rank in range(3)] == [1, 1, 1]


def test_a_newcomer_that_is_not_ready_when_the_job_ends_does_not_fail_it(roundel):
    job = ElasticJob(roundel, "-np", 1, hosts="localhost:1", settings="gate=never")
    job.await_size(1)
    job.list_hosts("localhost:2")
    job.job.wait_for("planned as rank 1 of 2")
    job.finish()


def test_a_second_failure_during_the_recovery_from_the_first(anywhere):
    launcher, (a, b, c) = anywhere
    job = ElasticJob(launcher, "-H", f"{a}:1,{b}:1,{c}:2", "--min-np", 1, settings="ballast=20")
    job.await_size(4)
    (first,), (second,) = job.workers(a), job.workers(b)
    second.kill(signal.SIGSTOP)
    first.kill()
    job.job.wait_for("planned as", count=5)
    second.kill()
    job.await_size(4)
    job.finish()


def test_sigterm_to_an_agent_drains_its_host_and_no_step_is_lost(anywhere):
    launcher, (a, b, _) = anywhere
    job = ElasticJob(launcher, "-H", f"{a}:2,{b}:1", "--min-np", 1, settings="every=1000000")
    job.await_size(3)
    agent = job.agent(a)
    agent.kill(signal.SIGTERM)
    assert int(job.await_size(1)["step"]) > 0
    wait_until(lambda: agent.pid not in [p.pid for p in job.job.processes()], "the agent to exit")
    result = job.finish()
    assert f"{a} got SIGTERM and drains; going on with 1 worker from commit 1, 0 steps lost" in result.verdict
    assert result.lines(0)[-1] == result.lines(1)[-1] == "dismissed"


def test_a_process_set_lasts_as_long_as_its_members(roundel):
    job = ElasticJob(roundel, "-np", 3, "--min-np", 2, settings="pair=1")
    assert "with a pair of 2" in job.await_size(3)[0]
    job.workers()[2].kill()
    assert "with a pair of 2" in job.await_size(3)[0]
    job.workers()[0].kill()
    assert "with a pair of -1" in job.await_size(3)[0]
    job.finish()


@pytest.mark.parametrize(
    ("sickness", "words"),
    [
        (EXIT_WITH_0, "exited with status 0 before it had finished its elastic function"),
        (FAIL_TO_SAVE, "could not save the state"),
        (HANG, "was evicted, since"),
    ],
)
def test_a_sick_worker_is_replaced_and_the_others_keep_their_processes(anywhere, sickness, words):
    launcher, (a, b, _) = anywhere
    job = ElasticJob(
        launcher, "-H", f"{a}:1,{b}:2", "--min-np", 3, "--hang-timeout", 3, settings="step_us=20000"
    )
    job.await_size(3)
    sick, *others = *job.workers(a), *job.workers(b)
    sick.kill(sickness)
    job.await_size(3)
    assert job.workers(b) == others
    assert f"rank 0 on {a} {words}" in job.finish().verdict


def test_a_newcomer_that_cannot_take_the_state_fails_alone(roundel):
    wrapper = '[ "$ROUNDEL_ROLE" = newcomer ] && mkdir first 2>/dev/null && wrong=ballast=1'
    job = ElasticJob(roundel, "-np", 3, "--min-np", 3, wrapper=wrapper, settings="$wrong")
    job.await_size(3)
    *others, victim = job.workers()
    victim.kill()
    job.await_size(3)
    assert job.workers()[:2] == others
    assert "the saved state has 'ballast' as uint8 [0]" in job.finish().stderr


def test_a_program_may_exit_from_its_elastic_function(roundel):
    assert (
        roundel.run("-np", 2, "--min-np", 1, program("elastic_samples"), "epochs=1", "exits=1").verdict == ""
    )


def test_a_mismatch_is_raised_and_never_retried(roundel):
    result = roundel.run("-np", 2, "--min-np", 1, program("elastic_samples"), "epochs=1", "wrong=1", status=1)
    assert "ranks disagree about the shape of operation 'counts'" in result.verdict
    assert "reset to" not in result.stdout


def test_the_job_fails_when_nobody_is_left_who_holds_the_state(roundel):
    job = ElasticJob(roundel, "-np", 1, "--min-np", 1)
    job.await_size(1)
    job.workers()[0].kill()
    result = job.job.wait()
    assert result.status == 137
    assert "no worker that holds the state is left" in result.verdict


def test_too_few_slots_are_waited_for_and_then_fail_the_job(roundel):
    job = ElasticJob(roundel, "-np", 2, "--elastic-timeout", 2, hosts="localhost:1 127.0.0.2:1")
    job.await_size(2)
    job.list_hosts("localhost:1")
    result = job.job.wait()
    assert result.status == 125
    assert "the job has 1 of the 2 slots that it needs after 2 s" in result.verdict


def test_the_reset_limit_ends_the_job(roundel):
    job = ElasticJob(roundel, "-np", 2, "--min-np", 1, "--reset-limit", 1, hosts="localhost:2")
    job.await_size(2)
    job.list_hosts("localhost:1")
    job.await_size(1)
    job.list_hosts("localhost:2")
    assert "more often than --reset-limit 1 allows" in job.job.wait().verdict


def test_an_interrupt_stops_an_elastic_job_and_replaces_nobody(roundel):
    job = ElasticJob(roundel, "-np", 2, "--min-np", 1)
    job.await_size(2)
    job.job.launcher.send_signal(signal.SIGINT)
    result = job.job.wait()
    assert result.status == 130
    assert result.stdout.count("planned as") == 2


@pytest.mark.parametrize(("allowed", "status"), [(2, 0), (1, 5)])
def test_max_restarts_starts_all_workers_again(anywhere, allowed, status):
    launcher, (a, b, _) = anywhere
    script = """echo "try $TORCHELASTIC_RESTART_COUNT of $WORLD_SIZE"
        touch "$TORCHELASTIC_RESTART_COUNT.$RANK"
        [ "$TORCHELASTIC_RESTART_COUNT" = 2 ] && exit 0
        [ "$RANK" = 0 ] && exec sleep 600
        until [ -e "$TORCHELASTIC_RESTART_COUNT.0" ]; do sleep 0.01; done; exit 5"""
    result = launcher.run("-H", f"{a}:1,{b}:1", "--max-restarts", allowed, "sh", "-c", script, status=status)
    assert result.lines(0) == result.lines(1) == [f"try {count} of 2" for count in range(allowed + 1)]
    assert (
        f"rank 1 on {b} exited with status 5 (restart 1 of {allowed}); all workers start again"
        in result.verdict
    )


def test_a_restart_uses_the_hosts_that_are_there(roundel):
    job = roundel.start(
        "-H",
        "localhost:1,127.0.0.2:1",
        "--min-np",
        1,
        "--max-restarts",
        1,
        "sh",
        "-c",
        '[ "$WORLD_SIZE" = 1 ] || { echo ready; exec sleep 600; }',
    )
    job.wait_for("ready", count=2)
    job.agent(0).kill()
    assert job.wait().status == 0
