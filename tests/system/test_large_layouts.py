"""Jobs of many hosts: how the ring reaches them, and how they manage with few descriptors."""

import os
import re
import signal
import subprocess

import pytest

from harness import BUILD, program
from harness.elastic import ElasticJob
from harness.paths import bare_worker

FALLBACK = "has not got the ring from other hosts"
# The launcher sends the ring to 32 hosts itself. The next ones fetch it from the 1st and the 17th.
HOSTS = [f"127.0.0.{number}" for number in range(1, 35)]


def layout(hosts, slots):
    return ["-H", ",".join(f"127.0.0.{number + 1}:{slots}" for number in range(hosts))]


def limited(descriptors):
    """Without these capabilities, root too may have only so many descriptors in flight."""
    ordinary = ["setpriv", "--bounding-set=-sys_admin,-sys_resource"] if os.geteuid() == 0 else []
    return ["prlimit", f"--nofile={descriptors}:{descriptors}", *ordinary]


def most_descriptors(result, ranks):
    assert result.status == 0, result
    (line,) = result.lines(0)
    assert line.startswith(f"{ranks} ranks, 0 wrong, ")
    return int(re.search(r"(\d+) descriptors", line)[1])


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("hosts", "limit"), [(36, 256), pytest.param(128, 1024, marks=[pytest.mark.long, pytest.mark.alone])]
)
def test_collectives_need_few_descriptors(roundel, hosts, limit):
    job = roundel.start(*layout(hosts, 8), program("many_ranks"), "collectives", prefix=limited(limit))
    assert most_descriptors(job.wait(300), 8 * hosts) <= 128


def test_a_hosts_workers_may_have_more_links_than_its_agent_has_descriptors(roundel):
    job = roundel.start(*layout(18, 8), program("many_ranks"), "pairs", prefix=limited(1024))
    assert 8 * most_descriptors(job.wait(100), 144) > 1024


def test_a_descriptor_waits_while_too_many_are_in_flight(roundel):
    source = """
        import select
        agent = rendezvous()
        ends = socket.socketpair()
        socket.send_fds(ends[0], [b"x"], [0] * 200)
        agent.send(SEGMENT, 7, "label", 4096, 1)
        # A message with no descriptor goes ahead of it.
        agent.send(SEGMENT, 8, "empty", 0, 1)
        assert agent.receive("grant")[2] is None
        assert not select.select([agent.socket], [], [], 0.2)[0]
        for end in ends:
            end.close()
        print(os.fstat(agent.receive("grant")[2]).st_size)
    """
    assert roundel.start("-np", 1, *bare_worker(source), prefix=limited(128)).wait().lines(0) == ["4096"]


@pytest.mark.parametrize("who", ["launcher", "worker"])
def test_running_out_of_descriptors_names_the_limit(roundel, who):
    prefix, wrapper = (limited(48), []) if who == "launcher" else ([], limited(24))
    job = roundel.start(*layout(16, 2), *wrapper, program("many_ranks"), "pairs", prefix=prefix)
    # A launcher that cannot go on kills the keepers, and their agents then end by themselves.
    result = job.wait(linger=10 if who == "launcher" else 0)
    assert result.status != 0
    assert "Too many open files; raise the limit with `ulimit -n`" in result.verdict


@pytest.mark.parametrize("frozen", [[0], [0, 16]], ids=["one", "both"])
def test_frozen_sources_keep_no_other_host_from_its_ring(roundel, frozen):
    source = """
        import time
        while RANK == 1 and not os.path.exists("go"):
            time.sleep(0.01)
        agent = Connection()
        Connection().refusal()
        print("arrived", flush=True)
        print("ring:", *(host[0] for host in agent.ring()["hosts"]), flush=True)
    """
    job = roundel.start("--verbose", *layout(len(HOSTS), 1), *bare_worker(source))
    job.wait_for("arrived", count=len(HOSTS) - 1)
    agents = [job.agent(rank) for rank in frozen]
    for agent in agents:
        agent.kill(signal.SIGSTOP)
    (roundel.directory / "go").touch()
    job.wait_for(f"ring: {' '.join(HOSTS)}\n", count=len(HOSTS) - len(frozen))
    for agent in agents:
        agent.kill(signal.SIGCONT)
    result = job.wait()
    assert result.status == 0, result
    assert result.verdict.count(FALLBACK) == (0 if len(frozen) == 1 else 2)


def test_standing_agents_pass_the_ring_on_and_keep_it_for_the_next_launcher(roundel, daemons):
    for host in HOSTS:
        daemons.start(host)
    flags = [*daemons.flags(), "--verbose", "--min-np", 2, "--host-timeout", 30]
    first = ElasticJob(roundel, *flags)
    first.await_size(len(HOSTS))
    first.job.wait_for("running as", count=len(HOSTS))
    first.job.launcher.kill()
    first.job.launcher.wait()

    second = ElasticJob(roundel, *flags)
    second.job.wait_for(f"took over the job, with {len(HOSTS)} of its {len(HOSTS)} workers")
    first.workers(HOSTS[16])[0].kill()
    second.await_size(len(HOSTS))
    assert FALLBACK not in first.job.output().verdict + second.finish().verdict
    first.job.wait()


def test_a_job_whose_agents_batch_their_reports_recovers(roundel):
    job = ElasticJob(roundel, *layout(128, 1), "--min-np", 2, "--host-timeout", 60)
    job.await_size(128, timeout=90)
    job.workers(HOSTS[0])[0].kill()
    assert int(job.await_size(128)["step"]) > 0
    job.finish()


def test_the_launcher_sends_a_few_kilobytes_a_host_for_a_generation():
    command = [BUILD / "bench" / "formation_cost", "900"]
    rows = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    assert [int(row.split()[-1]) < 900 * 3000 for row in rows[1:]] == [True] * 3
