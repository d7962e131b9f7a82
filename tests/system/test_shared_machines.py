"""A machine that is two hosts of a job, against the stand-in for NVML."""

import pytest

from harness.daemons import Daemons
from harness.elastic import ElasticJob
from harness.gpus import Gpu, Gpus

REFUSAL = "are one machine, and a worker of each would take"
WARNING = "are one machine, which counts as two hosts"


@pytest.fixture
def gpus(tmp_path_factory):
    described = Gpus(tmp_path_factory.mktemp("gpus"))
    for host in ("head", "h1", "h2"):
        described.give(host, 2)
    return described


def run(launcher, gpus, *arguments, **env):
    return launcher.start(*arguments, "echo", "ran", env=gpus.env | env, prefix=gpus.show_all).wait()


@pytest.mark.parametrize(
    ("first", "second", "machine"), [("localhost", "head", "head"), ("h1", "10.77.0.2", "h1")]
)
def test_two_names_are_refused_if_they_have_the_same_gpus_and_else_pointed_out(
    ssh, cluster, gpus, first, second, machine
):
    flags = [
        "-np",
        2,
        "-H",
        f"{first}:1,{second}:1",
        "-i",
        cluster.identity,
        "-x",
        "CUDA_VISIBLE_DEVICES=0,1",
    ]
    result = run(ssh, gpus, *flags)
    assert (result.status, result.stdout) == (2, "")
    assert f"{REFUSAL} {gpus.uuid(machine, 0x1A)}. List it once" in result.stderr

    result = run(ssh, gpus, *flags, ROUNDEL_SHARE_GPUS="1")
    assert (result.status, result.stdout.count("ran"), result.stderr) == (0, 2, "")

    gpus.give(machine, 0)
    result = run(ssh, gpus, *flags)
    assert (result.status, result.stdout.count("ran"), result.stderr.count(WARNING)) == (0, 2, 1)


@pytest.mark.parametrize("hosts", ["localhost:1,127.0.0.1:1,127.0.0.2:1", "head:1,h1:1,h2:1"])
def test_loopback_addresses_and_containers_with_their_own_gpus_are_hosts_of_their_own(ssh, gpus, hosts):
    result = run(ssh, gpus, "-np", 3, "-H", hosts)
    assert (result.status, result.stdout.count("ran"), result.stderr) == (0, 3, "")


@pytest.mark.parametrize(
    ("visible", "slots", "is_refused"),
    [
        (("0,1", "1,0"), 1, False),
        (("0,1", "1,0"), 2, True),
        (("MIG-a", "MIG-b"), 1, False),
        (("MIG-b", "MIG-b"), 1, True),
    ],
)
def test_of_two_standing_agents_only_the_gpus_of_the_slots_count(ssh, gpus, visible, slots, is_refused):
    gpus.give("head", [Gpu(1), Gpu(2), Gpu(3, instances=["MIG-a", "MIG-b"])])
    daemons = Daemons(ssh)
    for host, devices in zip(("localhost", "head"), visible, strict=True):
        daemons.start(host, "--slots", 2, env=gpus.env | {"CUDA_VISIBLE_DEVICES": devices})
    result = ssh.start(*daemons.flags(slots), "echo", "ran", prefix=gpus.show_all).wait()
    assert (result.status, REFUSAL in result.stderr) == (2 * is_refused, is_refused), result


@pytest.mark.parametrize(("visible", "status"), [(("0", "0"), 2), (("0", "1"), 0), (("", ""), 0)])
def test_two_nodes_on_one_machine_need_gpus_of_their_own_or_none(ssh, gpus, visible, status):
    flags = ["--nnodes", 2, "--master-addr", "head", "--key", Daemons(ssh).key]
    nodes = [
        ssh.start(*flags, "--node-rank", rank, "true", env=gpus.env | {"CUDA_VISIBLE_DEVICES": devices})
        for rank, devices in enumerate(visible)
    ]
    for result in [node.wait() for node in nodes]:
        assert result.status == status, result
        assert (REFUSAL in result.stderr, WARNING in result.stderr) == (status != 0, False)


def test_an_elastic_job_goes_on_without_an_alias_that_discovery_adds(ssh, gpus):
    job = ElasticJob(ssh, "--min-np", 1, hosts="head:2", env=gpus.env, prefix=gpus.show_all)
    job.await_size(2)
    job.list_hosts("head:2 localhost:2")
    job.job.wait_for(f"head and localhost {REFUSAL}")
    assert job.size_now() == 2
    job.finish()
    assert len(job.generations()) == 1
