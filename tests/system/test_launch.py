"""What a worker is started with, and what is refused before any starts."""

import json
import os
import re
import subprocess

import pytest

from harness import ROUNDEL, python

SHOW_START = python("""
    import json, os, sys
    print(json.dumps({"arguments": sys.argv[1:], "variables": dict(os.environ), "directory": os.getcwd()}))
""")


def start_of(result, rank):
    (line,) = result.lines(rank)
    return json.loads(line)


def test_workers_get_horovods_and_torchruns_variables(anywhere):
    launcher, (a, b, c) = anywhere
    inherited = {"RANK": "77", "HOROVOD_SIZE": "77"}
    result = launcher.run("-np", 4, "-H", f"{a}:1,{b}:2,{c}:4", *SHOW_START, env=inherited)

    names = "RANK SIZE LOCAL_RANK LOCAL_SIZE CROSS_RANK CROSS_SIZE HOSTNAME"
    torch_names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK"
    expected = [
        (f"0 4 0 1 0 3 {a}", "0 4 0 1 0"),
        (f"1 4 0 2 1 3 {b}", "1 4 0 2 1"),
        (f"2 4 1 2 0 1 {b}", "2 4 1 2 1"),
        (f"3 4 0 1 2 3 {c}", "3 4 0 1 2"),
    ]
    for rank, (horovod, torchrun) in enumerate(expected):
        variables = start_of(result, rank)["variables"]
        assert " ".join(variables[f"HOROVOD_{name}"] for name in names.split()) == horovod
        assert " ".join(variables[name] for name in torch_names.split()) == torchrun
    assert result.lines(4) == []


def test_workers_get_the_variables_of_the_job(roundel):
    variables = start_of(roundel.run("-np", 2, *SHOW_START), 1)["variables"]
    assert (variables["HOROVOD_CONTROLLER"], variables["HOROVOD_CPU_OPERATIONS"]) == ("gloo", "gloo")
    assert variables["HOROVOD_GLOO_RENDEZVOUS_ADDR"] == variables["MASTER_ADDR"] == "127.0.0.1"
    assert variables["HOROVOD_GLOO_RENDEZVOUS_PORT"] == variables["MASTER_PORT"]
    assert variables["HOROVOD_GLOO_IFACE"] == variables["GLOO_SOCKET_IFNAME"] == "lo"


def test_the_users_choices_beat_the_launchers_defaults(roundel):
    env = {"NCCL_SOCKET_IFNAME": "^docker", "MASTER_PORT": "1", "PYTHONUNBUFFERED": ""}
    script = "echo $NCCL_SOCKET_IFNAME $MASTER_PORT/$PYTHONUNBUFFERED"
    result = roundel.run("-x", "MASTER_PORT", "-np", 1, "sh", "-c", script, env=env)
    assert result.lines(0) == ["^docker 1/"]
    result = roundel.run("--network-interfaces", "lo", "-np", 1, "sh", "-c", script, env=env)
    assert re.fullmatch(r"=lo \d{4,5}/", result.lines(0)[0])


@pytest.mark.parametrize(
    ("line", "told"), [("NCCL_SOCKET_IFNAME=ib\r", "none"), ("#NCCL_SOCKET_IFNAME=ib", "=lo")]
)
def test_an_interface_in_nccl_conf_is_not_overridden(roundel, tmp_path, line, told):
    (tmp_path / ".nccl.conf").write_text(f"NCCL_DEBUG=WARN\n{line}\n")
    result = roundel.run("-np", 1, "sh", "-c", "echo ${NCCL_SOCKET_IFNAME-none}", env={"HOME": str(tmp_path)})
    assert result.lines(0) == [told]


def test_only_an_elastic_job_turns_nvls_off(roundel):
    show = ("-np", 1, "sh", "-c", "echo ${NCCL_NVLS_ENABLE-default}")
    assert roundel.run("--min-np", 1, *show).lines(0) == ["0"]
    assert roundel.run("--min-np", 1, *show, env={"NCCL_NVLS_ENABLE": "1"}).lines(0) == ["1"]
    assert roundel.run("--max-restarts", 1, *show).lines(0) == roundel.run(*show).lines(0) == ["default"]


def test_every_rank_reaches_rank_0_at_the_master_address(anywhere):
    launcher, hosts = anywhere
    meet = python("""
        import os, socket, time
        master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if os.environ["RANK"] == "0":
            server = socket.create_server(master)
            open("listening", "w").close()
            print(sorted(server.accept()[0].recv(1).decode() for _ in range(2)))
        else:
            while not os.path.exists("listening"):
                time.sleep(0.01)
            socket.create_connection(master).send(os.environ["RANK"].encode())
    """)
    assert launcher.run("-H", ",".join(hosts), *meet).lines(0) == ["['1', '2']"]


def test_arguments_variables_and_directory_arrive_byte_for_byte(anywhere, tmp_path):
    launcher, hosts = anywhere
    words = [
        "",
        "a b",
        "it's",
        '{"k": "$HOME"}',
        "two\nlines",
        os.fsdecode(b"\xff\xfe"),
        "-np",
        "--help",
        "--",
    ]
    variables = {f"WORD.{index}": word for index, word in enumerate(words)}
    directory = tmp_path / "a folder's name"
    directory.mkdir()

    start = start_of(launcher.run("-H", hosts[0], *SHOW_START, *words, env=variables, cwd=directory), 0)

    assert start["arguments"] == words
    assert variables.items() <= start["variables"].items()
    assert start["directory"] == str(directory)


def test_a_job_on_local_hosts_listens_on_loopback_alone(ssh, cluster):
    job = ssh.start("-H", "localhost,127.0.0.2", "sh", "-c", "echo ready $MASTER_ADDR; exec sleep 600")
    job.wait_for("ready 127.0.0.1", count=2)
    listeners = [line.split()[3] for line in cluster.run("head", "ss -Hltn").splitlines()]
    assert [listener.split(":")[0] for listener in listeners] == ["127.0.0.1", "127.0.0.1"]


def test_a_worker_starts_with_three_descriptors_and_no_signal_blocked_or_ignored(roundel):
    result = roundel.run(
        "-np", 1, "sh", "-c", "ls /proc/$$/fd; exec grep -E 'SigBlk|SigIgn' /proc/self/status"
    )
    *descriptors, blocked, ignored = result.lines(0)
    assert descriptors == ["0", "1", "2"]
    assert int(blocked.split()[1], 16) == 0
    assert int(ignored.split()[1], 16) & 0x7FFFFFFE == 0  # Leaves out SIGHUP and the C library's own.


def test_many_hosts(roundel):
    hosts = ",".join(f"127.0.0.{number}:2" for number in range(1, 65))
    result = roundel.run("-H", hosts, "sh", "-c", "echo $HOROVOD_HOSTNAME")
    assert [result.lines(rank) for rank in range(128)] == [
        [f"127.0.0.{rank // 2 + 1}"] for rank in range(128)
    ]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("no-such-program", "'no-such-program' was not found on localhost in PATH="),
        ("my-program", "did you mean ./my-program?"),
        ("./my-program", "chmod +x"),
        ("/", "it is a directory"),
    ],
)
def test_a_command_that_cannot_run_is_explained(roundel, tmp_path, command, words):
    (tmp_path / "my-program").write_text("echo started\n")
    assert words in roundel.run("-np", 2, command, status=125).verdict


def test_a_program_that_the_kernel_refuses_fails_the_job(roundel, tmp_path):
    (tmp_path / "my-program").write_text("#!/no/such/interpreter\n")
    (tmp_path / "my-program").chmod(0o755)
    assert "rank 0 on localhost did not start" in roundel.run("-np", 2, "./my-program", status=126).verdict


def test_a_usage_error_starts_nothing(roundel, tmp_path):
    result = roundel.run("-np", 3, "-H", "localhost:2", "touch", "started", status=2)
    assert "-np asks for 3 workers, but the hosts of -H have slots for 2" in result.stderr
    assert not (tmp_path / "started").exists()


def test_verbose_logs_the_steps_but_no_argument_or_variable(roundel):
    result = roundel.run("--verbose", "-np", 1, "true", "secret-argument", env={"KEY": "secret-value"})
    assert "reached the agent on localhost" in result.stderr
    assert "rank 0 on localhost exited with status 0" in result.stderr
    assert "secret" not in result.stderr


def test_the_log_has_a_level_and_may_go_without_timestamps(roundel):
    assert roundel.run("-np", 1, "true").stderr == ""
    stamped = roundel.run("--log-level", "INFO", "-np", 1, "true").stderr
    assert re.match(r"roundel: \d\d:\d\d:\d\d\.\d{3} reached the agent", stamped)
    plain = roundel.run("--log-level", "INFO", "--log-without-timestamp", "-np", 1, "true").stderr
    assert plain.startswith("roundel: reached the agent")


def test_an_agent_whose_input_is_not_grpc_exits():
    agent = subprocess.run([ROUNDEL, "agent"], input=b"not gRPC" * 99, capture_output=True, timeout=20)
    assert b"roundel agent ready" in agent.stdout
    assert agent.returncode == 0
