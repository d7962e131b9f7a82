"""The agents' side of proto/worker.proto, and the verdicts that depend on it."""

import json
import signal

import pytest

from harness import program
from harness.paths import bare_worker as worker


def test_every_worker_gets_the_ring(anywhere):
    launcher, (a, b, _) = anywhere
    result = launcher.run("-H", f"{a}:1,{b}:2", *worker("print(json.dumps(Connection().ring()))"))

    addresses = ["10.77.0.2", "10.77.0.3"] if a == "h1" else ["127.0.0.1", "127.0.0.1"]
    for rank, local_rank in enumerate([0, 0, 1]):
        assert json.loads(result.lines(rank)[0]) == {
            "counter": 1,
            "hosts": [[a, addresses[0], 1], [b, addresses[1], 2]],
            "place": [rank, local_rank, 3],
        }


def test_each_init_forms_a_generation_with_ids_of_its_own(anywhere):
    launcher, (a, b, _) = anywhere
    source = """
        for turn in range(50):
            agent = Connection()
            counter = agent.ring()["counter"]
            if RANK == turn % 3:
                agent.send(PUBLISH, "nccl", bytes([0, 255, turn]))
                agent.send(PUBLISH, "nccl", b"too late")
            print(counter, agent.fetch("nccl").hex())
            agent.leave() if turn % 2 else agent.socket.close()
    """
    result = launcher.run("-H", f"{a}:2,{b}:1", *worker(source))
    for rank in range(3):
        assert result.lines(rank) == [f"{turn + 1} 00ff{turn:02x}" for turn in range(50)]


def test_a_message_of_an_old_generation_is_dropped(roundel):
    source = """
        first = rendezvous()
        first.leave()
        agent = rendezvous()
        current, agent.generation = agent.generation, first.generation
        agent.send(PUBLISH, "id", b"stale")
        agent.send(LEAVE, FAULT, "stale")
        agent.generation = current
        agent.send(PUBLISH, "id", b"fresh")
        print(agent.fetch("id").decode())
    """
    assert roundel.run("-np", 1, *worker(source)).lines(0) == ["fresh"]


def test_a_segment_is_shared_within_a_host_and_not_beyond(roundel):
    source = """
        agent = rendezvous()
        memory = mmap.mmap(agent.ask(SEGMENT, "staging", 4096, 2), 0)
        memory[RANK] = 1
        agent.barrier("written")
        print(len(memory), memory[:4].hex())
    """
    result = roundel.run("-H", "localhost:2,127.0.0.2:2", *worker(source))
    assert [result.lines(rank)[0] for rank in range(4)] == 2 * ["4096 01010000"] + 2 * ["4096 00000101"]


def test_every_pair_of_hosts_gets_a_link_for_each_label(anywhere):
    launcher, hosts = anywhere
    source = """
        agent = rendezvous()
        for peer in sorted({0, 1, 2} - {RANK}):
            for label in "xy":
                link = socket.socket(fileno=agent.ask(LINK, label, peer))
                link.setblocking(True)
                link.sendall(f"{label}{RANK}".encode())
                print(link.recv(2, socket.MSG_WAITALL).decode())
        agent.barrier("done")
    """
    result = launcher.run("-H", ",".join(hosts), *worker(source))
    assert [" ".join(result.lines(rank)) for rank in range(3)] == [
        "x1 y1 x2 y2",
        "x0 y0 x2 y2",
        "x0 y0 x1 y1",
    ]


def test_a_bad_request_gets_an_error_and_the_job_goes_on(roundel):
    source = """
        agent = rendezvous()
        print(agent.ask(SEGMENT, "empty", 0, 1))
        print(agent.ask(SEGMENT, "x" * 200, 8, 1))
        print(agent.ask(LINK, "nowhere", 9))
        print(os.fstat(agent.ask(SEGMENT, "fine", 8, 1)).st_size)
    """
    assert roundel.run("-np", 1, *worker(source)).lines(0) == [
        "shared memory 'empty' needs at least one byte and one user",
        "a label of 200 bytes is above the limit of 127",
        "rank 0 asked for a link to rank 9, which is on no other host",
        "8",
    ]


def test_a_bad_join_is_refused_and_the_member_is_unaffected(roundel):
    source = """
        agent = rendezvous()
        print(Connection(key="wrong").refusal())
        print(Connection(protocol=99).refusal())
        print(Connection().refusal())
        agent.barrier("still a member")
    """
    key, protocol, twice = roundel.run("-np", 1, *worker(source)).lines(0)
    assert "ROUNDEL_WORKER_KEY is not a key of this job" in key
    assert "speaks protocol 99" in protocol
    assert "rank 0 on localhost has joined already" in twice


@pytest.mark.parametrize("elastic", [[], ["-np", 2, "--min-np", 1]], ids=["static", "elastic"])
def test_libraries_of_two_releases_fail_the_job_before_they_wait_for_each_other(roundel, elastic):
    source = """
        if RANK == 0:
            os.execv(os.environ["REAL"], ["many_ranks", "pairs"])
        rendezvous()
    """
    flags = [*elastic, "-H", "127.0.0.1,127.0.0.2", "-x", f"REAL={program('many_ranks')}"]
    result = roundel.start(*flags, *worker(source)).wait()
    assert result.status != 0
    assert "has another release of libroundel than one on 127.0.0." in result.verdict


def test_a_member_that_sends_nonsense_aborts_its_peers(roundel):
    source = """
        agent = rendezvous()
        agent.send_frame(b"\\xff\\xff") if RANK == 1 else print(json.dumps(agent.abort()))
        if RANK == 1:
            agent.socket.recv(1)
    """
    (abort,) = roundel.run("-H", "localhost,127.0.0.2", *worker(source)).lines(0)
    assert json.loads(abort) == [
        1,
        "rank 1 on 127.0.0.2 sent its agent a bad message: it cannot be decoded",
        0,
    ]


def test_a_join_is_refused_once_a_rank_has_ended_without_one(anywhere):
    launcher, (a, b, _) = anywhere
    result = launcher.run("-H", f"{a},{b}", *worker("RANK or sys.exit(Connection().refusal())"), status=1)
    assert result.lines(0, "stderr") == [f"the workers cannot all join: rank 1 on {b} exited with status 0"]
    assert f"before that: rank 1 on {b} exited with status 0" in result.verdict


def test_a_death_is_pushed_to_every_member_though_a_child_holds_the_socket(anywhere):
    launcher, (a, b, _) = anywhere
    source = """
        agent = rendezvous()
        agent.barrier("all here")
        if RANK == 2:
            signal.pause() if os.fork() == 0 else signal.raise_signal(signal.SIGKILL)
        print(json.dumps(agent.abort()))
        agent.leave(CONSEQUENCE)
        sys.exit(1)
    """
    result = launcher.run("-H", f"{a}:1,{b}:2", *worker(source), status=137)
    reason = f"rank 2 on {b} was killed by SIGKILL"
    assert [json.loads(result.lines(rank)[0]) for rank in (0, 1)] == 2 * [[2, reason, 0]]
    assert reason in result.verdict


def test_a_rank_that_fails_first_but_exits_last_is_the_cause(anywhere):
    launcher, (a, b, _) = anywhere
    source = """
        agent = rendezvous()
        if RANK == 0:
            assert agent.abort()[::2] == [1, 1]
            agent.leave(CONSEQUENCE)
            sys.exit(1)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        agent.leave()
        signal.sigwait([signal.SIGUSR1])
        sys.exit(42)
    """
    job = launcher.start("--verbose", "-H", f"{a},{b}", *worker(source))
    job.wait_for("stopping the workers")
    job.worker(1).kill(signal.SIGUSR1)
    result = job.wait()
    assert result.status == 42
    assert f" s: rank 1 on {b} exited with status 42" in result.verdict


def test_a_rank_that_saves_and_exits_on_a_signal_does_not_interrupt_slower_ones(roundel):
    source = """
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
        agent = rendezvous()
        print("ready")
        signal.sigwait([signal.SIGTERM])
        if RANK == 0:
            agent.leave()
            sys.exit(143)
        signal.sigwait([signal.SIGUSR1])
        # The other's ID comes through the launcher, behind whatever that has said of rank 0.
        agent.send(PUBLISH, f"id {RANK}", b"")
        agent.fetch(f"id {3 - RANK}")
        print(json.dumps(agent.aborts_so_far()))
        agent.leave()
    """
    job = roundel.start("--verbose", "--grace-period", 60, "-H", "localhost:2,127.0.0.2", *worker(source))
    job.wait_for("<stdout>:ready", count=3)
    job.launcher.terminate()
    job.wait_for("rank 0 on localhost exited with status 143")
    for rank in (1, 2):
        job.worker(rank).kill(signal.SIGUSR1)
    result = job.wait()
    for rank in (1, 2):
        aborts = json.loads(result.lines(rank)[1])
        assert [abort for abort in aborts if abort[0] == 0] == [[0, "rank 0 on localhost left the job", 1]]


def test_members_hear_of_a_lost_host(anywhere):
    launcher, (a, b, _) = anywhere
    job = launcher.start(
        "-H", f"{a},{b}", *worker("agent = rendezvous(); print('ready'); print(agent.abort())")
    )
    job.wait_for("ready", count=2)
    job.agent(1).kill()
    result = job.wait(linger=5)
    assert result.status == 125
    assert result.lines(0)[1] == str([1, f"lost the connection to the agent on {b}", 0])


def test_strangers_at_the_data_port_change_nothing(roundel):
    source = """
        agent = rendezvous()
        if RANK == 0:
            listener = subprocess.check_output(["ss", "-Hltnp"], text=True)
            (port,) = re.findall(rf"127.0.0.1:(\\d+) .*pid={os.getppid()},", listener)
            silent = socket.create_connection(("127.0.0.1", int(port)))
            noisy = socket.create_connection(("127.0.0.1", int(port)))
            noisy.sendall(bytes(range(180)))
            print(noisy.recv(99))
        print(isinstance(agent.ask(LINK, "data", 1 - RANK), int))
        agent.barrier("done")
    """
    result = roundel.run("-H", "localhost,127.0.0.2", *worker(source))
    assert result.lines(0) == ["b''", "True"]
