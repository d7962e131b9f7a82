"""An elastic job on standing agents outlives its launcher, and another takes it over."""

import contextlib
import signal

import pytest

from harness import wait_until
from harness.elastic import ElasticJob

HOSTS = A, B, C = "127.0.0.1", "127.0.0.2", "127.0.0.3"


@pytest.fixture
def launch(roundel, daemons):
    """Starts one more launcher of the same job."""
    for host in HOSTS:
        daemons.start(host)
    return lambda *flags: ElasticJob(roundel, *daemons.flags(), "--min-np", 2, *flags)


def orphan(job):
    job.await_size(3)
    job.job.wait_for("running as", count=3)  # What a host has not sent yet would go to the next launcher.
    job.job.launcher.kill()
    job.job.launcher.wait()
    return job


def test_training_goes_on_and_the_same_command_takes_over_the_same_workers(launch):
    first = orphan(launch())
    workers = first.workers()
    assert first.size_now() == 3
    second = launch()
    second.job.wait_for("took over the job, with 3 of its 3 workers")
    assert first.workers() == workers

    workers[0].kill()
    second.await_size(3)
    assert f"rank 0 on {A} was killed by SIGKILL; going on with 2 workers" in second.finish().verdict
    first.job.wait()


def test_a_worker_that_dies_while_no_launcher_is_there_costs_one_recovery(launch):
    first = orphan(launch())
    first.workers(B)[0].kill()
    second = launch()
    second.await_size(3)
    result = second.finish()
    assert f"on {B}" in result.verdict
    assert "from step 0" not in result.stdout


def test_a_host_that_is_lost_with_the_launcher_is_done_without(launch, daemons):
    orphan(launch("--host-timeout", 2))
    daemons.by_host[A].job.launcher.kill()
    second = launch("--host-timeout", 2)
    assert int(second.await_size(2)["step"]) > 0
    assert f"{A} was gone when this launcher took over" in second.finish().verdict


def test_a_job_that_ends_while_no_launcher_is_there_is_reported_and_not_run_again(launch, roundel, daemons):
    first = orphan(launch())
    (roundel.directory / "until").touch()
    wait_until(lambda: not first.workers(), "the workers to finish")
    result = launch().finish()
    assert "took over" in result.verdict
    assert "planned as" not in result.stdout


def test_a_launcher_that_wakes_after_it_was_replaced_disturbs_nothing(launch):
    first = launch("--job-name", "run7")
    first.await_size(3)
    first.job.launcher.send_signal(signal.SIGSTOP)
    second = launch("--job-name", "run7")
    second.job.wait_for("took over")
    first.job.launcher.send_signal(signal.SIGCONT)
    assert first.job.launcher.wait(30) == 75
    assert "another launcher has taken over run7" in first.job.output().verdict
    assert second.size_now() == 3
    assert "going on" not in second.finish().verdict


def test_the_same_command_does_not_steal_a_job_whose_launcher_lives(launch, daemons):
    first = launch()
    first.await_size(3)
    for spare in ("127.0.0.4", "127.0.0.5"):
        daemons.start(spare)
    result = launch().job.wait()
    assert result.status == 125
    assert "the same job is running on" in result.verdict
    assert first.finish().verdict == ""


def test_a_dry_run_that_counts_gpus_does_not_take_the_job_of_its_name_over(launch, roundel, daemons):
    first = launch("--job-name", "run7")
    first.await_size(3)
    flags = (*daemons.flags(slots=None), "--min-np", 2, "--job-name", "run7", "--dry-run")
    roundel.start(*flags, *first.job.launcher.args[-3:]).wait()
    assert first.finish().verdict == ""


def test_without_most_of_its_hosts_the_job_resumes_from_disk(launch, daemons):
    flags = ("--checkpoint-dir", "checkpoints", "--checkpoint-interval", 0)
    first = launch(*flags)
    wait_until(lambda: len(list(first.directory.glob("checkpoints/*.roundel"))) > 1, "checkpoints")
    orphan(first)
    for host in (A, B):
        daemons.by_host[host].job.launcher.kill()
        daemons.by_host[host].job.launcher.wait()
        daemons.start(host)
    second = launch(*flags)
    assert int(second.await_size(3)["step"]) > 0
    assert not first.workers(C)
    verdict = second.finish().verdict
    assert "only 1 of the 3 hosts" in verdict
    assert "resumed from the checkpoint" in verdict


def test_the_workers_end_when_no_launcher_comes_in_time(launch, daemons):
    first = orphan(launch("--launcher-timeout", 1))
    first.job.wait(linger=20)
    daemons.by_host[A].job.wait_for("which is --launcher-timeout")


def test_an_interrupt_ends_the_job_and_leaves_nothing_to_take_over(launch):
    first = launch()
    first.await_size(3)
    first.job.launcher.send_signal(signal.SIGINT)
    assert first.job.wait().status == 130
    assert launch().await_size(3)["step"] == "0"


def test_a_name_does_not_take_over_another_commands_workers(launch, roundel, daemons):
    first = orphan(launch("--job-name", "run7"))
    refused = roundel.run(*daemons.flags(), "--min-np", 2, "--job-name", "run7", "true", status=125)
    assert "with another command or directory" in refused.verdict
    assert first.size_now() == 3


def test_hosts_that_answer_late_are_still_taken_over(launch, daemons):
    orphan(launch())
    daemons.start("127.0.0.4")
    for host in HOSTS:
        daemons.by_host[host].job.launcher.send_signal(signal.SIGSTOP)
    second = launch("--host-timeout", 1)
    second.job.wait_for(f"waiting for {A} (it does not answer)")
    for host in HOSTS:
        daemons.by_host[host].job.launcher.send_signal(signal.SIGCONT)
    assert int(second.await_size(4)["step"]) > 0
    assert "took over the job" in second.finish().verdict


def test_a_host_that_refuses_does_not_keep_the_others_from_being_taken_over(launch, roundel, daemons):
    orphan(launch("-np", 3))
    daemons.by_host[C].job.launcher.kill()
    daemons.start(C, "--slots", 1)
    roundel.start(*daemons.flags(hosts=[C]), "sh", "-c", "echo up; exec sleep 600").wait_for("up")
    second = launch("-np", 3, "--host-timeout", 2)
    assert int(second.await_size(2)["step"]) > 0
    assert "1 of its 1 are taken" in second.finish().verdict


def test_a_new_job_whose_hosts_all_refuse_fails_with_their_reason(launch, roundel):
    roundel.run("other", subcommand="keygen")
    result = launch("--key", "other").job.wait()
    assert result.status == 125
    assert "it has another key" in result.verdict.splitlines()[-1]


def test_a_launcher_that_is_cut_off_leaves_the_workers_to_the_next(own_cluster, roundel, daemons, tmp_path):
    launcher, cluster = own_cluster
    listen = ("--listen", "0.0.0.0", "--key", daemons.key)
    agents = [
        roundel.start(*listen, subcommand="agent", prefix=cluster.on_host(host, tmp_path))
        for host in cluster.hosts
    ]
    flags = ("--agents", "--key", daemons.key, "-H", "h1:1,h2:1,h3:1", "--min-np", 2)
    first = ElasticJob(launcher, *flags)
    first.await_size(3)
    with contextlib.ExitStack() as rules:
        first.job.launcher.send_signal(signal.SIGSTOP)  # So that it loses all hosts at once.
        for host in cluster.hosts:
            rules.enter_context(cluster.firewall(host, "tcp dport 7117 reject with tcp reset"))
        first.job.launcher.send_signal(signal.SIGCONT)
        assert first.job.launcher.wait(90) == 75, first.job.output()
    for agent in agents:
        agent.wait_for("has lost its launcher")
    second = ElasticJob(launcher, *flags)
    second.job.wait_for("took over the job, with 3 of its 3 workers")
    second.job.launcher.send_signal(signal.SIGINT)
    assert second.job.launcher.wait(30) == 130
