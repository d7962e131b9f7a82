"""`roundel run` on every node of a job, on test hosts that are reached by no SSH."""

import json
import re
import signal
import stat

import pytest

from harness import program, wait_until
from harness.elastic import WORKER, undisturbed
from harness.gpus import Gpus

STATIC = ("--master-addr", "h1")
C10D = ("--rdzv-backend", "c10d", "--rdzv-endpoint", "h2")
PLACE = ("sh", "-c", "echo $HOROVOD_HOSTNAME $RANK/$WORLD_SIZE $LOCAL_RANK $GROUP_RANK")
UNTIL = (program(WORKER), "until=until", "step_us=2000")


@pytest.fixture
def node(roundel, cluster, tmp_path):
    """Starts the line on a host. All share a home, unless they are given their own."""

    def start(host, *words, env=None, cwd=tmp_path):
        variables = {"HOME": str(tmp_path / "home"), **(env or {})}
        return roundel.start(*words, env=variables, prefix=cluster.on_host(host, cwd))

    return start


def entrypoint(job):
    return next(process for process in job.processes() if process.parent == job.launcher.pid)


def finish(*jobs, status=0):
    results = [job.wait() for job in jobs]
    assert [result.status for result in results] == [status] * len(jobs), results
    return results


def await_size(jobs, size, count=1):
    def times():
        return sum(job.output().stdout.count(f"running as rank 0 of {size} ") for job in jobs)

    wait_until(lambda: times() >= count, lambda: f"{size} workers: {[job.output() for job in jobs]}", 60)


def check_exact(results):
    (last,) = re.findall(r"(?m)<stdout>:(epochs .*)$", "".join(result.stdout for result in results))
    assert last == undisturbed(int(last.split()[1]))


def test_nodes_start_in_any_order_and_train_as_one_process_does(node, tmp_path):
    def start(host, rank, workers):
        flags = ("--nnodes", 3, "--node-rank", rank, "--nproc-per-node", workers, *STATIC)
        return node(host, *flags, "sh", "-c", f"{PLACE[2]}; exec {program(WORKER)} epochs=2")

    last = start("h2", 2, 1)
    last.wait_for("waiting for the master at h1:29500 (nothing listens there)")
    first = start("h1", 0, 2)
    first.wait_for("waiting on port 29500 for 1 of the 3 nodes (node rank 1)")
    results = finish(first, start("h3", 1, 2), last)
    assert [results[at].lines(rank)[0] for rank, at in enumerate((0, 0, 1, 1, 2))] == [
        "h1 0/5 0 0",
        "h1 1/5 1 0",
        "h3 2/5 0 1",
        "h3 3/5 1 1",
        "h2 4/5 0 2",
    ]
    assert results[0].lines(4) == []
    check_exact(results)
    key = tmp_path / "home/.config/roundel/key"
    assert [(path, stat.S_IMODE(path.stat().st_mode)) for path in key.parent.iterdir()] == [(key, 0o600)]
    assert f"made the key '{key}'" in results[2].stderr


@pytest.mark.parametrize("flags", [C10D, (*C10D, "--node-rank", 0), ("--master-addr", "10.77.0.3")])
def test_the_very_same_line_makes_the_named_host_the_master(node, flags):
    results = finish(*(node(host, "--nnodes", 3, *flags, *PLACE) for host in ("h2", "h1", "h3")))
    assert [result.lines(rank) for rank, result in enumerate(results)] == [
        ["h2 0/3 0 0"],
        ["h1 1/3 0 1"],
        ["h3 2/3 0 2"],
    ]
    assert sum("made the key" in result.stderr for result in results) == 1


def test_nodes_on_one_machine_listen_on_loopback_alone(node, cluster, tmp_path):
    flags = ("--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:29555")
    jobs = [node("h1", *flags, *UNTIL) for _ in range(2)]
    await_size(jobs, 2)
    ports = [line.split()[3] for line in cluster.run("h1", "ss -Hltn 'sport != 22'").splitlines()]
    assert "127.0.0.1:29555" in ports
    assert all(port.startswith("127.") for port in ports), ports
    (tmp_path / "until").touch()
    check_exact(finish(*jobs))


def test_each_node_runs_its_own_command_in_its_own_directory_with_its_own_variables(node, tmp_path):
    jobs = []
    for host in ("h1", "h2"):
        (tmp_path / host).mkdir()
        flags = ("--nnodes", 2, *STATIC, "-x", f"GIVEN={host}", "-x", "OWN")
        command = ("sh", "-c", f"echo {host} ${{PWD##*/}} $OWN $GIVEN $(basename $(pwd -P))")
        env = {"OWN": host, "PWD": str(tmp_path / host)}
        jobs.append(node(host, *flags, *command, env=env, cwd=tmp_path / host))
    first, second = finish(*jobs)
    assert first.lines(0) + second.lines(1) == ["h1 h1 h1 h1 h1", "h2 h2 h2 h2 h2"]


def test_torchruns_flags_for_output_count_on_every_node(node, tmp_path):
    flags = ("--nnodes", 2, "--nproc-per-node", 2, *STATIC, "--local-ranks-filter", 1, "--log-dir", "logs")
    flags += ("--log-line-prefix-template", "${hostname}/${local_rank}:", "--result-file", "result.json")
    results = finish(*(node(host, *flags, "sh", "-c", "echo $RANK") for host in ("h1", "h2")))
    assert [result.stdout for result in results] == ["h1/1:1\n", "h2/1:3\n"]
    assert (tmp_path / "logs/rank.2/stdout").read_text().endswith("2\n")
    assert json.loads((tmp_path / "result.json").read_text())["workers"] == 4


def test_each_node_counts_its_own_gpus(node, tmp_path):
    gpus = Gpus(tmp_path)
    gpus.give("h1", 1)
    gpus.give("h2", 2)
    flags = ("--nnodes", 2, "--nproc-per-node", "gpu", *STATIC)
    _, second = finish(*(node(host, *flags, *PLACE, env=gpus.env) for host in ("h1", "h2")))
    assert second.lines(1) + second.lines(2) == ["h2 1/3 0 1", "h2 2/3 1 1"]


def test_every_node_exits_with_the_failed_workers_status(node):
    command = ("sh", "-c", "[ $RANK != 1 ] || exit 42; sleep 600")
    for result in finish(
        *(node(host, "--nnodes", 3, *STATIC, *command) for host in ("h1", "h2", "h3")), status=42
    ):
        assert "rank 1 on h2 exited with status 42" in result.stderr


def test_a_node_with_another_key_says_what_to_copy_where_and_the_master_waits(node, tmp_path):
    flags = ("--nnodes", 2, *STATIC, *PLACE)
    master = node("h1", *flags)
    own = {"HOME": str(tmp_path / "other home")}
    (refused,) = finish(node("h2", *flags, env=own), status=125)
    copy = tmp_path / "other home/.config/roundel/key"
    assert (
        f"another key; copy the master's to this node, as with `scp h1:.config/roundel/key '{copy}'`"
        in refused.stderr
    )
    copy.write_bytes((tmp_path / "home/.config/roundel/key").read_bytes())
    assert finish(master, node("h2", *flags, env=own))[1].lines(1) == ["h2 1/2 0 1"]


def test_the_key_may_come_from_a_flag_or_either_variable_and_reaches_no_worker(node, daemons, tmp_path):
    flags = ("--nnodes", 3, *STATIC)
    command = ("sh", "-c", "echo ${ROUNDEL_KEY-none}")
    pasted = "\ufeff" + daemons.key.read_text().replace("\n", "\r\n").strip()
    results = finish(
        node("h1", *flags, *command, env={"ROUNDEL_KEY": pasted}),
        node("h2", *flags, *command, env={"ROUNDEL_KEY_FILE": str(daemons.key)}),
        node("h3", *flags, "--key", daemons.key, *command),
    )
    assert [result.lines(rank) for rank, result in enumerate(results)] == [["none"]] * 3
    assert not (tmp_path / "home").exists()


def test_a_node_that_does_not_fit_is_refused_and_the_job_waits_for_the_right_one(node):
    def start(host, *flags):
        return node(host, *STATIC, *flags, *PLACE)

    master, second = (start(host, "--nnodes", 3, "--node-rank", at) for at, host in enumerate(("h1", "h2")))
    master.wait_for("for 1 of the 3 nodes (node rank 2)")
    mistakes = {
        "node rank 1 is that of h2; give each node its own --node-rank": ("--nnodes", 3, "--node-rank", 1),
        "the master's job has 3 nodes, and not 4": ("--nnodes", 4, "--node-rank", 3),
        "the master has no such flag, and this node --max-restarts 2": ("--nnodes", 3, "--max-restarts", 2),
    }
    for complaint, job in [(complaint, start("h3", *flags)) for complaint, flags in mistakes.items()]:
        assert complaint in finish(job, status=2)[0].stderr
        master.wait_for(complaint)
    stranger = start("h3", "--nnodes", 3, "--rdzv-id", "other")
    stranger.wait_for("the master has the job '' and not 'other'; compare --rdzv-id")
    results = finish(master, second, start("h3", "--nnodes", 3, "--node-rank", 2))
    assert results[2].lines(2) == ["h3 2/3 0 2"]
    assert stranger.output().status is None


def test_a_node_that_is_started_again_gets_its_rank_back(node):
    def start(host, rank):
        return node(host, "--nnodes", 3, "--node-rank", rank, *STATIC, *PLACE)

    master, early = start("h1", 0), start("h2", 1)
    master.wait_for("for 1 of the 3 nodes (node rank 2)")
    early.kill()
    master.wait_for("for 2 of the 3 nodes (node rank 1, node rank 2)")
    assert finish(master, start("h3", 1), start("h2", 2))[1].lines(1) == ["h3 1/3 0 1"]


def test_a_node_that_is_back_early_waits_for_the_next_job(node, tmp_path):
    line = ("--nnodes", 3, *STATIC, "--max-restarts", 1, "--host-timeout", 60, "--verbose", "sh", "-c")
    master, slow = node("h1", *line, "true"), node("h3", *line, "true")
    fast = node("h2", *line, "until [ -e go ]; do sleep 0.05; done")
    master.wait_for("rank 2 on h3 exited with status 0")
    entrypoint(slow).kill(signal.SIGSTOP)
    (tmp_path / "go").touch()
    finish(fast)
    early = node("h2", *line, "echo second")
    early.wait_for("the master's job is ending")
    slow.signal_group(signal.SIGCONT)  # nsenter has stopped with its child.
    finish(slow, master)
    assert finish(node("h1", *line, "true"), early, node("h3", *line, "true"))[1].lines(1) == ["second"]


def test_a_node_whose_port_is_the_masters_is_no_master(node):
    flags = ("--nnodes", 2, *STATIC, "--agent-port", 29500)
    assert finish(*(node(host, *flags, *PLACE) for host in ("h1", "h2")))[1].lines(1) == ["h2 1/2 0 1"]


@pytest.mark.parametrize(
    ("flags", "env", "warning"),
    [
        (
            ("--nnodes", "1:2", "--node-rank", 0, *STATIC, "--rdzv-conf", "last_call_timeout=0"),
            {},
            "each starts a job of its own",
        ),
        (("-np", 2), {"PET_NNODES": "2"}, "each node that runs this line trains by itself"),
    ],
)
def test_a_node_that_may_be_training_apart_says_so(node, flags, env, warning):
    assert warning in finish(node("h2", *flags, "true", env=env))[0].stderr


def test_a_line_for_any_number_of_nodes_works_for_one(node, daemons):
    flags = ("--nnodes", 1, "--node-rank", 0, *STATIC, "--key", daemons.key)
    (result,) = finish(node("h1", *flags, "sh", "-c", "echo ${ROUNDEL_KEY-none}", env={"ROUNDEL_KEY": "x"}))
    assert result.lines(0) == ["none"]


def test_jobs_that_follow_each_other_at_one_address_do_not_mix(roundel, cluster, tmp_path):
    loop = ["sh", "-ec", 'for run in 1 2 3 4 5; do RUN=$run "$@"; done', "-"]
    command = ("sh", "-c", "echo $RUN $TORCHELASTIC_RUN_ID")
    jobs = [
        roundel.start(
            "--nnodes",
            3,
            *STATIC,
            *command,
            env={"HOME": str(tmp_path)},
            prefix=[*cluster.on_host(host, tmp_path), *loop],
        )
        for host in cluster.hosts
    ]
    first, second, third = (result.lines(rank) for rank, result in enumerate(finish(*jobs)))
    assert len(first) == 5
    assert first == second == third


def test_all_give_up_on_a_node_that_never_comes(node):
    flags = ("--nnodes", 3, *STATIC, "--node-rank")
    second = node("h2", *flags, 1, "true")
    second.wait_for("waiting for the master")
    for result in finish(node("h1", *flags, 0, "--rdzv-conf", "timeout=6", "true"), second, status=125):
        assert "1 of the 3 nodes (node rank 2) did not come within 6 s" in result.stderr


def test_a_master_that_cannot_dial_back_names_the_port(node, cluster):
    with cluster.firewall("h2", "tcp dport 21009 reject"):
        flags = ("--nnodes", 2, *STATIC, "--port-range", "21000-21009")
        second = node("h2", *flags, "true")
        second.wait_for("waiting for the master")
        first, _ = finish(node("h1", *flags, "--start-timeout", 6, "true"), second, status=125)
    assert "no agent answered at 10.77.0.3:21009" in first.stderr
    assert "let the master reach that port" in first.stderr


@pytest.mark.parametrize("flags", [(), ("--max-restarts", 0)])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_job_that_cannot_recover_fails_on_every_node_when_one_is_lost(node, lost, flags):
    jobs = [node(host, "--nnodes", 3, *STATIC, *flags, *UNTIL) for host in ("h1", "h2", "h3")]
    await_size(jobs, 3)
    entrypoint(jobs[lost]).kill()
    jobs.pop(lost).wait(linger=20)
    assert all(job.wait().status != 0 for job in jobs)


def test_an_elastic_job_grows_shrinks_and_takes_in_a_node_that_stood_by(node, tmp_path):
    flags = (
        "--nnodes",
        "1:2",
        *C10D,
        "--rdzv-conf",
        "last_call_timeout=0",
        "--on-failure",
        "replace",
        *UNTIL,
    )
    master = node("h2", *flags)
    await_size([master], 1)
    second = node("h1", *flags)
    await_size([master], 2)
    third = node("h3", *flags)
    master.wait_for("h3 stands by")
    second.kill()
    master.wait_for("on h3 joined")
    again = node("h1", *flags)
    master.wait_for("h1 stands by")
    entrypoint(third).kill(signal.SIGTERM)
    finish(third, status=75)
    master.wait_for("on h1 joined", 2)
    idle = node("h3", *flags)
    master.wait_for("h3 stands by", 2)
    (tmp_path / "until").touch()
    check_exact(finish(master, again, idle))


def test_workers_train_on_without_their_launcher_or_their_master(node, tmp_path):
    flags = ("--nnodes", 3, *STATIC, "--min-np", 2, *UNTIL)
    master, *others = jobs = [node(host, *flags) for host in ("h1", "h2", "h3")]
    await_size(jobs, 3)
    workers = [job.worker(rank).pid for rank, job in enumerate(others, 1)]
    (launcher,) = (each for each in master.processes() if "ROUNDEL_NODE_ROLE" in each.environment)
    launcher.kill()
    master.wait_for("the launcher was killed by SIGKILL; another takes over")
    master.kill()
    jobs = [node("h1", *flags), *others]
    jobs[0].wait_for("on h1 joined")
    assert [job.worker(rank).pid for rank, job in enumerate(others, 1)] == workers
    (tmp_path / "until").touch()
    check_exact(finish(*jobs))


def test_as_with_torchrun_all_workers_start_again_when_a_node_comes_or_is_lost(node, tmp_path):
    script = "echo $WORLD_SIZE after $TORCHELASTIC_RESTART_COUNT; until [ -e until ]; do sleep 0.05; done"
    flags = ("--nnodes", "1:3", *C10D, "--rdzv-conf", "last_call_timeout=0", "--max-restarts", 1)
    master = node("h2", *flags, "sh", "-c", script)
    master.wait_for(":1 after 0")
    second = node("h1", *flags, "sh", "-c", script)
    master.wait_for(":2 after 0")
    second.kill()
    master.wait_for(":1 after 1")
    second = node("h1", *flags, "sh", "-c", script)
    master.wait_for(":2 after 1")
    (tmp_path / "until").touch()
    assert finish(master, second)[1].lines(1) == ["2 after 1"]


def test_sigterm_for_the_master_ends_an_elastic_job_with_a_checkpoint(node, tmp_path):
    flags = (
        "--nnodes",
        2,
        *STATIC,
        "--min-np",
        1,
        "--checkpoint-dir",
        "saved",
        "--checkpoint-interval",
        3600,
    )
    jobs = [node(host, *flags, *UNTIL) for host in ("h1", "h2")]
    await_size(jobs, 2)
    entrypoint(jobs[0]).kill(signal.SIGTERM)
    (written,) = re.findall(
        r"has written the checkpoint of commit (\d+)", finish(*jobs, status=143)[0].stderr
    )
    assert (tmp_path / "saved" / f"commit-{int(written):012}.roundel").exists()


def test_a_dry_run_says_what_the_node_would_be_and_makes_no_key(node, tmp_path):
    flags = ("--nnodes", "2:4", "--nproc-per-node", 8, *C10D, "--dry-run")
    assert [result.stdout for result in finish(node("h1", *flags), node("h2", *flags))] == [
        "h1 is one of 2 to 4 nodes, with 8 workers. It registers with the master at h2:29400.\n",
        "h2 is one of 2 to 4 nodes, with 8 workers. It is the master at h2:29400.\n",
    ]
    assert not (tmp_path / "home").exists()


def test_nodes_meet_over_ipv6(node, cluster):
    def start(host):
        cluster.run(host, f"ip address add fd77::{host[1]}/64 dev {interface(host)} nodad")
        return node(host, "--nnodes", 2, "--rdzv-endpoint", "[fd77::1]:29500", *PLACE)

    def interface(host):
        return json.loads(cluster.run(host, f"ip -j address show to {cluster.address(host)}"))[0]["ifname"]

    try:
        assert finish(start("h1"), start("h2"))[1].lines(1) == ["h2 1/2 0 1"]
    finally:
        for host in ("h1", "h2"):
            cluster.run(host, "ip -6 address flush to fd77::/64")


def test_a_node_that_is_cut_off_without_a_word_joins_again(node, cluster, tmp_path):
    flags = ("--nnodes", 3, *STATIC, "--min-np", 2, "--host-timeout", 3, *UNTIL)
    jobs = [node(host, *flags) for host in ("h1", "h2", "h3")]
    await_size(jobs, 3)
    with cluster.firewall("h3", "iifname != lo drop"):
        await_size(jobs, 2)
    jobs[0].wait_for("on h3 joined", timeout=90)
    (tmp_path / "until").touch()
    check_exact(finish(*jobs))
