"""Elastic jobs in which something falls silent: a worker, a host, a link or the launcher."""

import re
import signal
import time

import pytest

from harness import wait_until
from harness.elastic import ElasticJob

THREE = ("-H", "h1:1,h2:1,h3:1", "--min-np", 2)


def test_a_frozen_worker_is_killed_and_replaced(anywhere):
    launcher, (a, b, _) = anywhere
    job = ElasticJob(launcher, "-H", f"{a}:2,{b}:1", "--min-np", 1, "--host-timeout", 2)
    job.await_size(3)
    job.workers(a)[0].kill(signal.SIGSTOP)
    job.await_size(3)
    assert "from its agent, since it had been frozen for 2 s" in job.finish().verdict


def test_a_slow_step_is_not_taken_for_death(roundel):
    job = ElasticJob(roundel, "-np", 2, "--min-np", 1, "--host-timeout", 2, settings="step_us=4000000")
    job.await_size(2)
    job.job.launcher.send_signal(signal.SIGINT)
    assert "frozen" not in job.job.wait().verdict


def test_a_host_that_is_cut_off_is_dropped_stops_itself_and_rejoins(own_cluster):
    launcher, cluster = own_cluster
    job = ElasticJob(launcher, *THREE, "--host-timeout", 2, env={"ROUNDEL_HOST_TIMEOUT": "4"})
    job.await_size(3)
    with cluster.firewall("h2", "drop"):
        job.await_size(2)
        wait_until(lambda: not job.workers("h2"), "the workers of h2 to be stopped")
    job.await_size(3)
    assert "h2 has been silent for 2 s; going on with 2 workers" in job.finish(linger=10).verdict


def test_a_blip_of_two_seconds_is_survived(own_cluster):
    launcher, cluster = own_cluster
    job = ElasticJob(launcher, *THREE)
    job.await_size(3)
    with cluster.firewall("h2", "drop"):
        time.sleep(2)  # The blip itself.
    job.finish()
    assert len(job.generations()) == 1


def test_a_link_that_drops_between_two_living_hosts_is_named_and_one_of_them_leaves(own_cluster):
    launcher, cluster = own_cluster
    job = ElasticJob(launcher, *THREE, "--host-timeout", 2)
    job.await_size(3)
    with cluster.firewall("h3", f"ip saddr {cluster.address('h1')} drop"):
        job.await_size(2)
        verdict = job.finish().verdict
    assert re.search(
        r"rank \d on (h1 lost its connection to rank \d on h3|h3 lost its connection to rank \d on h1)",
        verdict,
    )


@pytest.mark.parametrize(
    ("sick", "rule"),
    [("h1", "ip saddr != {head} drop"), ("h3", "ip saddr != {head} meta l4proto tcp reject with tcp reset")],
    ids=["silent", "refusing"],
)
def test_a_host_whose_data_network_fails_is_evicted_and_no_other(own_cluster, sick, rule):
    launcher, cluster = own_cluster
    job = ElasticJob(
        launcher, "-H", "h1:1,h2:2,h3:2", "--min-np", 1, "--host-timeout", 2, "--hang-timeout", 2
    )
    job.await_size(5)
    healthy = [worker for host in cluster.hosts if host != sick for worker in job.workers(host)]
    with cluster.firewall(sick, rule.format(head=cluster.address("head"))):
        job.await_size(len(healthy))
        assert all(worker in job.workers() for worker in healthy)
        verdict = job.finish().verdict
    assert re.findall(r"(\w+) is set aside, since its links to h\d, h\d are broken", verdict) == [sick]


def test_a_launcher_that_was_paused_evicts_nobody(roundel):
    job = ElasticJob(roundel, "-H", "localhost:1,127.0.0.2:1", "--min-np", 1, "--host-timeout", 2)
    job.await_size(2)
    job.job.launcher.send_signal(signal.SIGSTOP)
    time.sleep(3)  # The pause itself.
    job.job.launcher.send_signal(signal.SIGCONT)
    assert job.finish().verdict == ""
