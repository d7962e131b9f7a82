"""GPU collectives in real jobs, on the stand-in for CUDA and NCCL: failures, deadlines and set-up mistakes.

The operations themselves are the business of tests/gpu/suite.
"""

import json
import re
import signal
from pathlib import Path

import pytest

from harness import BUILD, program
from harness.gpus import gpu_check

STAND_IN = BUILD / "tests" / "stand_in"
PROGRAMS = BUILD / "tests" / "gpu" / "stand_in"
STEPS = PROGRAMS / "gpu_steps"
THREE = ("-H", "localhost:2,127.0.0.2:1")

pytestmark = pytest.mark.skipif(not STEPS.exists(), reason="this build found no CUDA toolkit")


@pytest.fixture
def env(tmp_path):
    return {"ROUNDEL_NCCL_LIBRARY": str(STAND_IN / "libnccl_stand_in.so"), "TMPDIR": str(tmp_path)}


def assert_no_breach_and_no_garbage(result):
    assert "stand-in: breach" not in result.stderr, result
    assert "WRONG RESULT" not in result.stdout, result


def check_generations(roundel, env):
    env = {**env, "ROUNDEL_NCCL_TIMEOUT": "10", "STAND_IN_NO_FAILURES": "1"}
    result = roundel.run(*THREE, STEPS, "steps=3", "generations=3", "pair=1", env=env, status=None)
    assert_no_breach_and_no_garbage(result)
    assert [result.lines(rank)[-1:] for rank in range(3)] == [["done"]] * 3, result


def check_death(roundel, env, victim, where):
    env = {**env, "STAND_IN_FAULT": f"{victim}:die:{where}"}
    result = roundel.run(*THREE, STEPS, "pair=1", env=env, status=137)
    assert_no_breach_and_no_garbage(result)
    for rank in {0, 1, 2} - {victim}:
        assert f" failed: rank {victim} on " in result.lines(rank)[-1], result
        assert "SIGKILL" in result.lines(rank)[-1], result


def test_each_generation_and_set_gets_a_fresh_id_and_ends_its_communicator(roundel, env):
    check_generations(roundel, env)


# The seed decides which survivors NCCL tells, and which it leaves waiting.
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("where", ["init", 1, 5])
@pytest.mark.parametrize("victim", [0, 2])
def test_every_survivor_names_a_rank_that_dies_inside_nccl(roundel, env, victim, where, seed):
    check_death(roundel, {**env, "STAND_IN_SEED": str(seed)}, victim, where)


@pytest.mark.parametrize(
    ("mutant", "check", "symptom"),
    [
        ("no_event_wait", check_generations, "no event orders them"),
        ("reused_id", check_generations, "NCCL did not connect"),
        ("no_polling", check_generations, "still in progress"),
        ("aborted_is_done", lambda roundel, env: check_death(roundel, env, 2, 5), "WRONG RESULT"),
    ],
)
def test_a_bug_in_the_library_fails_the_tests_above(roundel, env, mutant, check, symptom):
    with pytest.raises(AssertionError, match=symptom):
        check(roundel, {**env, "LD_LIBRARY_PATH": str(STAND_IN / "mutants" / mutant)})


def test_a_kill_on_one_ssh_host_reaches_the_others(ssh, env):
    job = ssh.start("-H", "h1:1,h2:2", STEPS, "pair=1", env=env)
    job.wait_for("ready", count=3)
    job.worker(1).kill()
    result = job.wait()
    assert_no_breach_and_no_garbage(result)
    assert all("failed: rank 1 on h2 was killed" in result.lines(rank)[-1] for rank in (0, 2)), result


def test_survivors_get_the_time_that_a_slow_abort_takes_to_report(roundel, env):
    check_death(roundel, {**env, "STAND_IN_ABORT_MS": "2000"}, 2, 5)


def test_a_second_death_during_the_abort_holds_nobody_up(roundel, env):
    job = roundel.start(*THREE, STEPS, env={**env, "STAND_IN_FAULT": "1:die:abort"})
    job.wait_for("ready", count=3)
    job.worker(2).kill()
    result = job.wait()
    assert_no_breach_and_no_garbage(result)
    assert "rank 2 on 127.0.0.2 was killed" in result.lines(0)[-1], result


def test_an_init_that_never_ends_fails_at_its_deadline(roundel, env):
    env |= {"STAND_IN_FAULT": "1:hang:init", "ROUNDEL_NCCL_TIMEOUT": "1"}
    result = roundel.run(*THREE, STEPS, env=env, status=1)
    assert_no_breach_and_no_garbage(result)
    assert all("NCCL did not connect its 3 ranks within 1 s" in result.lines(r)[-1] for r in range(3)), result


def start_stuck_job(roundel, env, fault):
    """Returns once all ranks are inside a kernel that never ends. Only the library can get them out."""
    env = {**env, "STAND_IN_FAULT": fault, "ROUNDEL_NCCL_ABORT_TIMEOUT": "1", "STAND_IN_MAY_LEAK": "1"}
    flags = ("--grace-period", 600, "--stall-check-warning-time-seconds", 1)
    job = roundel.start(*THREE, *flags, "sh", "-c", f"trap '' TERM; exec {STEPS}", env=env)
    job.wait_for("allreduce 'sum' has not finished after")
    return job


def test_an_abort_that_hangs_is_given_up_and_the_worker_can_exit(roundel, env):
    job = start_stuck_job(roundel, env, "2:hang:2,0:hang:abort")
    job.worker(2).kill()
    result = job.wait()
    assert_no_breach_and_no_garbage(result)
    assert "rank 2 on 127.0.0.2 was killed" in result.lines(0)[-1], result
    assert "so the GPU may still use this operation's tensors" in result.lines(0)[-1], result
    assert "may still use" not in result.lines(1)[-1], result


def test_a_worker_that_lives_on_after_such_an_abort_is_killed_by_its_agent(roundel, env):
    env |= {"STAND_IN_FAULT": "0:hang:init,0:hang:abort", "STAND_IN_MAY_LEAK": "1"}
    env |= {"ROUNDEL_NCCL_TIMEOUT": "1", "ROUNDEL_NCCL_ABORT_TIMEOUT": "1"}
    result = roundel.run("-np", 1, "sh", "-c", f"{STEPS}; exec sleep 600", env=env, status=137)
    assert "was killed by SIGKILL, from its agent, since NCCL's abort did not end" in result.verdict


def test_a_frozen_neighbour_does_not_hold_an_abort_up_for_good(roundel, env):
    job = start_stuck_job(roundel, env, "2:hang:2")
    job.worker(1).kill(signal.SIGSTOP)
    job.worker(2).kill()
    result = job.wait()
    assert_no_breach_and_no_garbage(result)
    assert "rank 2 on 127.0.0.2 was killed" in result.lines(0)[-1], result


def test_a_rank_that_exits_in_order_with_its_work_half_done_leaves_nobody_waiting(roundel, env):
    env |= {"STAND_IN_FAULT": "0:hang:1", "ROUNDEL_NCCL_ABORT_TIMEOUT": "1", "STAND_IN_SEED": "0"}
    early = f'[ "$RANK" = 0 ] && export HOROVOD_ENABLE_ASYNC_COMPLETION=1; exec {STEPS} quitter=0'
    result = roundel.run("-np", 2, "sh", "-c", early, env=env, status=1)
    assert_no_breach_and_no_garbage(result)
    assert "allreduce 'sum' failed: rank 0 on localhost" in result.lines(1)[-1], result


def test_a_rank_that_then_aborts_tells_the_others_to_distrust_their_results(roundel, env):
    """NCCL tells rank 1 alone. Rank 2 would go on trusting its kernel for an hour."""
    env |= {"STAND_IN_FAULT": "0:hang:1", "ROUNDEL_NCCL_ABORT_TIMEOUT": "3600", "STAND_IN_SEED": "1"}
    early = f'[ "$RANK" = 0 ] && export HOROVOD_ENABLE_ASYNC_COMPLETION=1; {STEPS} quitter=0; true'
    result = roundel.run(*THREE, "sh", "-c", early, env=env)
    assert_no_breach_and_no_garbage(result)
    assert "allreduce 'sum' failed: rank 0 on localhost" in result.lines(2)[-1], result


ELASTIC = (*THREE, "--min-np", 1, "--on-failure", "ban-host", STEPS, "elastic=1", "steps=20")


# The first sync has two kernels that connect the ranks, and a third with the state.
@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("where", "launch"), [("init", 0), (1, 0), (3, 0), (4, 0), (9, 0), (9, 1)])
def test_an_elastic_job_rolls_its_gpu_state_back_after_a_death_inside_nccl(roundel, env, where, launch, seed):
    env |= {"STAND_IN_FAULT": f"2:die:{where}", "STAND_IN_SEED": str(seed)}
    result = roundel.run(*ELASTIC, f"launch={launch}", env=env)
    assert_no_breach_and_no_garbage(result)
    before = ["training with 3"] if where in (4, 9) else []
    assert result.lines(0) == result.lines(1) == [*before, "training with 2", "done"]


def test_a_state_whose_sender_dies_half_way_is_not_taken(roundel, env):
    flags = ("-H", "localhost:1,127.0.0.2:2", *ELASTIC[2:])
    result = roundel.run(*flags, env={**env, "STAND_IN_FAULT": "0:die:3"})
    assert_no_breach_and_no_garbage(result)
    assert result.lines(1) == result.lines(2) == ["training with 2", "done"]


def test_the_time_to_recover_runs_until_communicators_work(roundel, env):
    env |= {"STAND_IN_FAULT": "2:die:9", "STAND_IN_ABORT_MS": "300", "STAND_IN_INIT_MS": "400"}
    verdict = roundel.run(*ELASTIC, "pair=1", env=env).verdict
    times = re.search(r"after (\d+) ms \((\d+) ms for NCCL\)", verdict)
    assert int(times[1]) >= 2 * 400
    assert int(times[2]) >= 300 + 2 * 400


@pytest.mark.parametrize("seed", [0, 1])
def test_a_static_job_lets_no_garbage_through_to_streams_that_wait(roundel, env, seed):
    result = roundel.run(
        *THREE,
        STEPS,
        "launch=1",
        env={**env, "STAND_IN_FAULT": "2:die:5", "STAND_IN_SEED": str(seed), "STAND_IN_MAY_LEAK": "1"},
        status=137,
    )
    assert_no_breach_and_no_garbage(result)
    assert "rank 2 on 127.0.0.2 was killed" in result.verdict


def test_a_kernel_that_hangs_after_its_operation_has_finished_is_reported(roundel, env):
    flags = ("--stall-check-warning-time-seconds", 1, "--stall-check-shutdown-time-seconds", 2)
    env |= {"STAND_IN_FAULT": "2:hang:2", "ROUNDEL_NCCL_ABORT_TIMEOUT": "1", "STAND_IN_MAY_LEAK": "1"}
    result = roundel.run(*THREE, *flags, STEPS, "launch=1", env=env, status=None)
    assert result.status != 0
    assert "allreduce 'sum' has not finished after" in result.stderr


def test_an_elastic_job_goes_on_without_a_worker_whose_abort_hangs(roundel, env):
    env |= {
        "STAND_IN_FAULT": "2:die:8,1:hang:abort",
        "ROUNDEL_NCCL_ABORT_TIMEOUT": "1",
        "STAND_IN_MAY_LEAK": "1",
    }
    flags = ("-H", "localhost:1,127.0.0.2:1,127.0.0.3:1", *ELASTIC[2:])
    result = roundel.run(*flags, env=env)
    assert result.lines(0)[:2] == ["training with 3", "training with 1"]
    assert result.lines(0)[-1] == "done"


def test_an_elastic_job_refuses_an_nccl_whose_abort_may_hang(roundel, env):
    result = roundel.run(*ELASTIC, env={**env, "STAND_IN_NCCL_VERSION": "22501"}, status=1)
    assert "an elastic job needs NCCL 2.26.2 or later" in result.stdout


def test_variables_that_would_break_nccls_contract_are_cleared(roundel, env):
    check_death(roundel, {**env, "NCCL_COMM_ID": "127.0.0.1:1", "NCCL_COMM_BLOCKING": "1"}, 2, 5)


@pytest.mark.parametrize(
    ("variables", "argument", "words"),
    [
        (
            {"ROUNDEL_NCCL_LIBRARY": "/no/libnccl.so.2"},
            "gpu=-1",
            "set ROUNDEL_NCCL_LIBRARY to its libnccl.so.2",
        ),
        ({"STAND_IN_NCCL_VERSION": "2708"}, "gpu=-1", "NCCL 2.7.8 is too old; install 2.14.0 or later"),
        ({"ROUNDEL_NCCL_LIBRARY": "incomplete"}, "gpu=-1", "NCCL 2.12.12 is too old"),
        ({"ROUNDEL_NCCL_LIBRARY": "incomplete", "STAND_IN_NCCL_VERSION": "22809"}, "gpu=-1", "has no nccl"),
        (
            {"STAND_IN_MEMORY": "2000000"},
            "gpu=-1",
            "128 MiB for fusion, which HOROVOD_FUSION_THRESHOLD lowers",
        ),
        ({"STAND_IN_GPUS": "2"}, "gpu=2", "there is no GPU 2: this worker sees 2"),
        (
            {"ROUNDEL_NCCL_TIMEOUT": "soon"},
            "gpu=-1",
            "ROUNDEL_NCCL_TIMEOUT is 'soon'; set it to a whole number",
        ),
    ],
)
def test_a_host_that_is_not_ready_is_explained(roundel, env, variables, argument, words):
    env |= variables
    if env["ROUNDEL_NCCL_LIBRARY"] == "incomplete":
        env["ROUNDEL_NCCL_LIBRARY"] = str(STAND_IN / "libnccl_incomplete.so")
    assert words in roundel.run("-np", 1, STEPS, argument, env=env, status=1).lines(0)[-1]


def test_ranks_with_different_releases_of_nccl_are_told_both(roundel, env):
    command = f"STAND_IN_NCCL_VERSION=2260$RANK exec {STEPS}"
    result = roundel.run("-np", 2, "sh", "-c", command, env=env, status=1)
    assert "it has NCCL 2.26.1, but the first rank of its process set has 2.26.0" in result.lines(0)[-1]


def test_two_workers_on_one_gpu_are_told_what_to_do(roundel, env):
    result = roundel.run("-np", 2, STEPS, env={**env, "STAND_IN_GPUS": "1"}, status=1)
    assert "(Duplicate GPU detected); let each worker pick its GPU by local rank" in result.stdout


@pytest.mark.parametrize(
    ("variables", "words"),
    [({"STAND_IN_DRIVER": "11040"}, "driver supports CUDA 11.4, but"), ({"STAND_IN_GPUS": "0"}, "sees none")],
)
def test_a_driver_that_cannot_serve_is_explained(roundel, variables, words):
    result = roundel.run("-np", 1, program("gpu_claim"), env={**variables, "LD_LIBRARY_PATH": str(STAND_IN)})
    assert words in result.lines(0)[0]


def test_with_the_real_cuda_runtime_and_no_gpu_the_job_goes_on_on_the_cpu(roundel):
    result = roundel.run("-np", 2, program("gpu_claim"), env={"CUDA_VISIBLE_DEVICES": "-1"})
    refusal, total = result.lines(1)
    assert refusal.startswith("4 cannot use a GPU: ")
    assert total == "2"


def test_a_real_nccl_id_crosses_two_hosts_and_leads_to_its_listener(ssh, cluster):
    cache = (BUILD / "CMakeCache.txt").read_text()
    include = Path(re.search(r"ROUNDEL_NCCL_INCLUDE:PATH=(.*)", cache)[1])
    beside_its_header = include.parent / "lib" / "libnccl.so.2"
    library = beside_its_header if beside_its_header.exists() else "libnccl.so.2"
    result = ssh.run("-H", "h1:1,h2:1", program("real_nccl_id"), library, env={"NCCL_RAS_ENABLE": "0"})
    assert result.lines(1) == [*result.lines(0), "answered"]
    assert result.lines(0)[0].split()[::2] == ["128", cluster.address("h1")]


def test_the_timeline_shows_nccls_part(roundel, env, tmp_path):
    roundel.run("-np", 2, "--timeline-filename", tmp_path / "t.json", STEPS, "steps=3", env=env)
    events = json.loads((tmp_path / "t.json").read_text())
    begun = [event["name"] for event in events if event["ph"] == "B" and "BARRIER" not in event["name"]]
    assert begun == ["NEGOTIATE_ALLREDUCE", "ALLREDUCE", "QUEUE", "NCCL_ALLREDUCE"] * 3


@pytest.mark.timeout(300)
def test_the_check_for_real_gpus_passes_on_the_stand_in(tmp_path):
    results = gpu_check(tmp_path, "library")
    assert [case["outcome"] for case in results] == ["passed"] * 7, results
    assert results[0]["120 x 4 KiB, float32"]["percent"] > 0
