"""Kubeflow's mpi-operator, imitated: its launcher's variables and files, and hosts that start late."""

import pytest

from harness import program
from harness.elastic import WORKER

PODS = ["job-worker-0.job.team.svc", "job-worker-1.job.team.svc"]
OPEN_MPI = "OMPI_MCA_orte_default_hostfile"


@pytest.fixture
def operator(own_cluster):
    """Gives the launcher, the cluster, and what writes a hostfile and returns the pod's variables."""
    ssh, cluster = own_cluster

    def variables(name=OPEN_MPI, line="{} slots=2"):
        (ssh.directory / "hostfile").write_text("".join(line.format(pod) + "\n" for pod in PODS))
        return {"K_MPI_JOB_ROLE": "launcher", name: str(ssh.directory / "hostfile")}

    with cluster.home_file(".ssh/config", f"Host *.svc\n IdentityFile {cluster.identity}"):
        yield ssh, cluster, variables


def addresses(cluster):
    return {pod: cluster.address(host) for pod, host in zip(PODS, cluster.hosts, strict=False)}


def test_the_hostfile_of_each_mpi_gives_the_hosts(operator):
    ssh, cluster, variables = operator
    with cluster.names(addresses(cluster)):
        for kind in [
            (OPEN_MPI, "{} slots=2"),
            ("I_MPI_HYDRA_HOST_FILE", "{}:2"),
            ("HYDRA_HOST_FILE", "{}:2"),
        ]:
            result = ssh.run("-np", 3, "hostname", env=variables(*kind))
            assert [result.lines(rank) for rank in range(3)] == [["h1"], ["h1"], ["h2"]]
    assert ssh.run("-H", "h3", "hostname", env=variables()).lines(0) == ["h3"]
    elsewhere = {OPEN_MPI: variables()[OPEN_MPI]}
    assert ssh.run("-np", 1, "hostname", env=elsewhere).lines(0) == ["head"]


def test_logins_wait_for_names_and_then_for_sshd_and_say_who_is_awaited(operator):
    ssh, cluster, variables = operator
    job = ssh.start("-p", 2222, "hostname", env=variables())
    job.wait_for(f"waiting for {PODS[0]} (its name does not resolve), {PODS[1]} (its name does not resolve)")
    with cluster.names(addresses(cluster)):
        cluster.add_sshd("h1", 2222)
        job.wait_for(f"waiting for {PODS[1]} (its sshd is not up)\n")
        cluster.add_sshd("h2", 2222)
        result = job.wait()
    assert [result.lines(rank) for rank in range(4)] == [["h1"], ["h1"], ["h2"], ["h2"]], result


def test_a_pod_that_never_comes_ends_the_job_at_the_start_timeout(operator):
    ssh, _, variables = operator
    verdict = ssh.run("--start-timeout", 3, "true", env=variables(), status=125).verdict
    assert "within 3 s: its name does not resolve" in verdict


def test_what_waiting_cannot_mend_fails_at_once(operator):
    ssh, cluster, variables = operator
    verdict = ssh.run("--start-timeout", 900, "-H", "h1,h22", "true", status=125).verdict
    assert "h22 | ssh: Could not resolve hostname h22" in verdict
    with cluster.names(addresses(cluster)):
        verdict = ssh.run("true", env=variables(line="nobody@{} slots=1"), status=125).verdict
    assert "Permission denied" in verdict


def test_an_elastic_job_follows_discover_hosts_with_the_hostfiles_slots(operator):
    ssh, cluster, variables = operator
    script = ssh.directory / "discover_hosts.sh"
    script.write_text("#!/bin/sh\n")
    with cluster.names(addresses(cluster)):
        job = ssh.start("--min-np", 2, program(WORKER), "until=until", "step_us=2000", env=variables())
        for pod, size in zip(PODS, (2, 4), strict=True):
            with script.open("a") as lines:
                lines.write(f"echo {pod}\n")
            job.wait_for(f"running as rank 0 of {size}")
        (ssh.directory / "until").touch()
        assert job.wait().status == 0
