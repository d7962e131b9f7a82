"""How hosts find each other, whatever their interfaces and firewalls."""

import re

import pytest

from harness import program
from harness.elastic import ElasticJob

SHOW_NETWORK = ["sh", "-c", 'echo $NCCL_SOCKET_IFNAME $GLOO_SOCKET_IFNAME $MASTER_ADDR; exec "$0"']


def networks_of(launcher, *flags, ranks):
    """What each rank was told, in a job whose allreduce has worked."""
    result = launcher.run(*flags, *SHOW_NETWORK, program("hello_cpp"))
    assert result.lines(0)[1] == f"rank 0 of {ranks}: sum {ranks * (ranks + 1) // 2}"
    return [result.lines(rank)[0] for rank in range(ranks)]


def test_each_host_gets_the_interface_that_its_peers_reach(own_cluster, tmp_path):
    ssh, cluster = own_cluster
    for host, name in {"h1": "eno1", "h2": "bond0"}.items():
        (tmp_path / host).write_text(f"127.0.0.1 localhost\n127.0.1.1 {host}\n")
        cluster.run(
            host,
            f"""
            mount --bind {tmp_path / host} /etc/hosts
            ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
            ip link add {name} up type bridge; ip address add {cluster.address(host)}/24 dev {name}
            ip address flush eth0; ip link set eth0 master {name}
            ip address add 10.77.0.1{host[1]}/32 dev lo
            """,
        )
    assert networks_of(ssh, "-H", "h1,h2", ranks=2) == ["=eno1 eno1 10.77.0.2", "=bond0 bond0 10.77.0.2"]


@pytest.mark.parametrize(("gateway", "guess"), [("10.77.0.1", "bond0"), ("172.17.0.9", "docker0")])
def test_a_host_that_starts_alone_takes_its_default_route_and_a_wrong_guess_is_named(
    own_cluster, gateway, guess
):
    ssh, cluster = own_cluster
    cluster.run(
        "h1",
        f"""
        ip link add docker0 up type bridge; ip address add 172.17.0.1/16 dev docker0
        ip link add bond0 up type bridge; ip address add {cluster.address("h1")}/24 dev bond0
        ip address flush eth0; ip link set eth0 master bond0
        ip route replace default via {gateway}
        """,
    )
    job = ElasticJob(ssh, "--min-np", 1, hosts="h1:1", wrapper="echo $NCCL_SOCKET_IFNAME")
    job.await_size(1)
    job.list_hosts("h1:1 h2:1")
    job.await_size(2)
    result = job.finish()
    assert result.lines(0)[0] == f"={guess}"
    assert ("h2 reaches h1 at bond0 but not at docker0" in result.stderr) == (guess == "docker0")


def test_hosts_with_ipv6_alone(own_cluster):
    ssh, cluster = own_cluster
    cluster.run("head", "ip address add fd00::1/64 dev switch nodad")
    for number, host in enumerate(["h1", "h2"], 2):
        cluster.run(host, f"ip -4 address flush eth0; ip address add fd00::{number}/64 dev eth0 nodad")
    told = networks_of(ssh, "-i", cluster.identity, "-H", "[fd00::2]:2,[fd00::3]:1", ranks=3)
    assert told == 3 * ["=eth0 eth0 fd00::2"]


def test_interfaces_can_be_chosen_by_name_or_network(own_cluster):
    ssh, cluster = own_cluster
    cluster.run("head", "ip link add fabric up type bridge")
    for number, host in enumerate(["h1", "h2"], 1):
        cluster.run("head", f"ip link add port{number} up master fabric type veth peer name ib{number}")
        cluster.give_interface(f"ib{number}", host, f"10.88.0.{number}/24")
    for choice in ("ib1,ib2", "10.88.0.0/16"):
        told = networks_of(ssh, "--network-interfaces", choice, "-H", "h1,h2", ranks=2)
        assert told == ["=ib1 ib1 10.88.0.1", "=ib2 ib2 10.88.0.1"]
    verdict = ssh.run("--network-interfaces", "ib1", "-H", "h1,h2", "true", status=125).verdict
    assert re.search("nothing in --network-interfaces matches on h2, which has .*ib2 10.88.0.2", verdict)


def test_a_firewall_that_allows_a_few_ports_needs_port_range(ssh, cluster):
    with cluster.firewall("h2", "ct state new tcp dport != { 22, 20000-20019 } drop"):
        verdict = ssh.run("-H", "h1,h2", "true", status=125).verdict
        assert re.search(r"h1 cannot reach h2 on TCP port \d+ .*--port-range", verdict)
        for hosts in ("h1,h2", "h2,h1"):
            networks_of(ssh, "--port-range", "20000-20019", "-H", hosts, ranks=2)


def test_a_small_range_serves_job_after_job(ssh):
    script = ["sh", "-c", 'echo $MASTER_PORT; exec "$0"', program("hello_cpp")]
    for _ in range(4):
        result = ssh.run("--port-range", "20000-20002", "-H", "localhost,127.0.0.2", *script)
        assert 20000 <= int(result.lines(0)[0]) <= 20002
    verdict = ssh.run("--port-range", "20000-20000", "-H", "localhost,127.0.0.2", "true", status=125).verdict
    assert "no TCP port from 20000 to 20000 can be used: Address already in use; widen" in verdict
