"""Getting in to hosts: keys, users, ports, aliases, crowds and pods."""

import subprocess

import pytest

from harness import python, wait_until
from harness.needs import need_root


def aliases(cluster, count):
    """SSH configuration and -H for that many names of h1."""
    configuration = f"Host node*\n HostName h1\n IdentityFile {cluster.identity}"
    return configuration, ",".join(f"node{number}" for number in range(count))


@pytest.mark.parametrize("setting", ["", "LogLevel QUIET"])
def test_a_new_host_key_is_accepted_and_recorded(ssh, cluster, setting):
    known = ssh.directory / "known"
    with cluster.home_file(".ssh/config", f"UserKnownHostsFile {known}\nHashKnownHosts no\n{setting}"):
        result = ssh.run("-H", "h1", "hostname")
    assert (result.lines(0), result.stderr) == (["h1"], "")
    assert known.read_text().startswith("h1 ssh-ed25519 ")


@pytest.mark.parametrize("policy", ["yes", "ask"])
def test_a_new_host_key_is_refused_if_the_user_says_so(ssh, cluster, policy):
    known = ssh.directory / "known"
    with cluster.home_file(".ssh/config", f"UserKnownHostsFile {known}\nStrictHostKeyChecking {policy}"):
        verdict = ssh.run("-H", "h1", "true", status=125).verdict
    assert "h1 | Host key verification failed." in verdict
    assert not known.exists()


def test_a_changed_host_key_is_refused_in_sshs_words(ssh, cluster):
    known = ssh.directory / "known"
    other_key = "h1 " + cluster.identity.with_suffix(".pub").read_text()
    known.write_text(other_key)
    with cluster.home_file(".ssh/config", f"UserKnownHostsFile {known}"):
        verdict = ssh.run("-H", "h1", "true", status=125).verdict
    assert "cannot log in to h1" in verdict
    assert "REMOTE HOST IDENTIFICATION HAS CHANGED" in verdict
    assert known.read_text() == other_key


def test_a_wrong_client_key_is_tried_once_and_opens_no_dialogue(ssh, cluster):
    key, dialogue = ssh.directory / "key", ssh.directory / "dialogue"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True, timeout=30)
    dialogue.write_text('#!/bin/sh\ntouch "$0 opened"\n')
    dialogue.chmod(0o755)
    env = {"SSH_ASKPASS": str(dialogue), "SSH_ASKPASS_REQUIRE": "force"}
    address = cluster.address("h2")
    for route in ("", f"Host {address}\n ProxyJump {cluster.address('h1')}"):
        with cluster.home_file(".ssh/config", route):
            verdict = ssh.run("--verbose", "-i", key, "-H", address, "true", env=env, status=125).verdict
        assert "Permission denied" in verdict
        assert "trying again" not in verdict
    assert not (ssh.directory / "dialogue opened").exists()


def test_hosts_have_their_own_users_ports_and_aliases(own_cluster):
    need_root("log in as two users")
    ssh, cluster = own_cluster
    cluster.add_sshd("h2", 2222)
    (ssh.directory / "hosts").write_text("root@h1 slots=1\nh2 slots=1 port=2222\nbehind slots=1\n")
    alias = f"Host behind\n HostName h3\n ProxyJump h1\n IdentityFile {cluster.identity}\n RemoteCommand tmux"
    script = "echo $(hostname) $USER ${SSH_CONNECTION%% *} ${SSH_CONNECTION##* }"
    with cluster.home_file(".ssh/config", alias):
        result = ssh.run("--hostfile", "hosts", "sh", "-c", script, env={"USER": "somebody"})
    assert [result.lines(rank)[0] for rank in range(3)] == [
        "h1 root 10.77.0.1 22",
        "h2 tester 10.77.0.1 2222",
        "h3 tester 10.77.0.2 22",
    ]


def test_a_number_after_a_colon_is_slots_even_if_it_looks_like_a_port(ssh):
    result = ssh.run("-np", 1, "-H", "h1:2222", "sh", "-c", "echo ${SSH_CONNECTION##* }")
    assert result.lines(0) == ["22"]
    assert "port" in result.stderr


def test_a_name_that_resolves_to_this_machine_needs_no_login(own_cluster, tmp_path):
    ssh, cluster = own_cluster
    (tmp_path / "names").write_text(f"127.0.1.1 first\n{cluster.address('head')} second\n")
    cluster.run("head", f"mount --bind {tmp_path}/names /etc/hosts")
    result = ssh.run("-H", "first,second", "sh", "-c", "echo $HOROVOD_HOSTNAME $(hostname) $MASTER_ADDR")
    assert (result.lines(0), result.lines(1)) == (["first head 127.0.0.1"], ["second head 127.0.0.1"])


def test_logins_go_out_together_but_not_all_at_once(ssh, cluster):
    configuration, hosts = aliases(cluster, 40)
    counts = {0}

    def count_logins():
        counts.add(sum(process.name == "ssh" for process in job.processes()))
        return max(counts)

    with cluster.home_file(".ssh/config", configuration):
        with cluster.firewall("h1", "tcp dport 22 drop"):
            job = ssh.start("--start-timeout", 100, "-H", hosts, "hostname")
            wait_until(lambda: count_logins() >= 32, "32 logins")
            wait_until(lambda: cluster.run("head", "ss -Htn state syn-sent").count("\n") >= 32, "32 calls")
            assert count_logins() == 32
        result = job.wait(timeout=100)
    assert [result.lines(rank) for rank in range(40)] == 40 * [["h1"]], result


def test_a_login_that_a_busy_server_drops_is_tried_again(own_cluster):
    ssh, cluster = own_cluster
    cluster.add_sshd("h1", 2222, "-o MaxStartups=1")
    source = "import socket; held = socket.create_connection(('h1', 2222)); held.recv(9); print(); input()"
    command = cluster.on_head(["env", "PYTHONUNBUFFERED=1", *python(source)], ssh.directory)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as occupant:
        occupant.stdout.readline()
        verdict = ssh.run("--verbose", "-p", 2222, "-H", "h1", "true", status=125).verdict
        assert verdict.count("trying again") == 6
        assert "h1 | kex_exchange_identification" in verdict or "h1 | Connection closed by" in verdict
        job = ssh.start("--verbose", "-p", 2222, "-H", "h1", "hostname")
        job.wait_for("trying again")
        occupant.communicate(b"\n", timeout=20)
    assert job.wait().lines(0) == ["h1"]


KUBECTL = """#!/bin/sh
shift
if [ "$1" = -i ]; then shift; else exec </dev/null; fi
export POD="$1"
shift 2
exec "$@"
"""


def pods_behind(launcher, line):
    """The variables for a kubexec script that ends with this line, and whose kubectl runs pods here."""
    scripts = {"kubectl": KUBECTL, "kubexec.sh": f"#!/bin/sh\nset -x\nPOD_NAME=$1\nshift\n{line}\n"}
    for name, text in scripts.items():
        (launcher.directory / name).write_text(text)
        (launcher.directory / name).chmod(0o755)
    return {"OMPI_MCA_plm_rsh_agent": str(launcher.directory / "kubexec.sh"), "ROUNDEL_SHARE_GPUS": "1"}


@pytest.mark.parametrize("words", ["${POD_NAME}", '-i "${POD_NAME}"'])
def test_pods_are_reached_through_a_kubexec_script(ssh, words):
    env = pods_behind(ssh, f'./kubectl exec {words} -- /bin/sh -c "$*"')
    result = ssh.run("-H", "pod-0,pod-1", "printenv", "POD", env=env)
    assert (result.lines(0), result.lines(1), result.stderr) == (["pod-0"], ["pod-1"], "")


def test_a_kubexec_script_that_cannot_pass_input_on_is_explained(ssh):
    env = pods_behind(ssh, './kubectl exec "${POD_NAME}" -- /bin/sh -c "$*"')
    assert "make it use `kubectl exec -i`" in ssh.run("-H", "pod-0", "true", env=env, status=125).verdict
