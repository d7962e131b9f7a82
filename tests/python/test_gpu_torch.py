"""Real PyTorch on the stand-in for CUDA and NCCL. scripts/gpu-check runs the same cases on a GPU."""

import subprocess
import sys

import pytest

from harness import BUILD, ROOT
from harness.gpus import gpu_check
from harness.needs import need
from harness.paths import ROUNDEL

STAND_IN = BUILD / "tests" / "stand_in"
pytestmark = [
    pytest.mark.skipif(not STAND_IN.exists(), reason="this build found no CUDA toolkit"),
    pytest.mark.timeout(480),
]


@pytest.fixture(scope="module", autouse=True)
def _same_cuda():
    import torch

    build = subprocess.run(
        [ROUNDEL, "run", "--check-build"], capture_output=True, text=True, timeout=60
    ).stdout
    major = str(torch.version.cuda).partition(".")[0]
    need(
        f" CUDA {major}." in build,
        f"a build with PyTorch's CUDA, {major}, since the stand-in takes its place",
    )


def failures(cases):
    return [f"{case['name']}\n{case['output']}" for case in cases if case["outcome"] == "FAILED"]


def test_collectives_steps_commits_and_lightning(tmp_path):
    cases = gpu_check(tmp_path, "pytorch")
    assert not failures(cases), failures(cases)[0]
    assert all("elastic" in case["name"] for case in cases if case["outcome"] == "skipped")
    assert cases[-1]["name"].startswith("fit")


def test_the_back_end_of_torch_distributed(tmp_path):
    cases = gpu_check(tmp_path, "backend")
    assert not failures(cases), failures(cases)[0]
    assert cases[-1]["name"].startswith("fsdp2")
    assert cases[-1]["outcome"] == "passed"


def test_training_with_a_kill_and_a_join(tmp_path):
    cases = gpu_check(tmp_path, "training")
    assert not failures(cases), failures(cases)[0]
    assert max(case["largest_difference"] for case in cases) < 1e-9
    assert 0 < cases[2]["nccl_ms"] <= 1000 * cases[2]["seconds_from_kill_to_step"]


def test_partitioned_state_in_gpu_memory_survives_a_kill(tmp_path):
    cases = gpu_check(tmp_path, "shards")
    assert [case["outcome"] for case in cases] == ["passed"] * 4, failures(cases)[0]


def test_random_kills_leave_the_result_as_it_is(tmp_path):
    cases = gpu_check(tmp_path, "--only", "fsdp2 ends", "chaos")
    assert not failures(cases), failures(cases)[0]
    assert len(cases[0]["kills"]) == 3


def test_the_benchmarks_run(tmp_path):
    cases = gpu_check(tmp_path, "speed")
    assert not failures(cases), failures(cases)[0]
    assert [case["ratio"] > 0 for case in cases] == [True] * 3


def run_on_stand_in(roundel, *flags, arguments, status, **variables):
    env = {
        "LD_PRELOAD": STAND_IN / "libcuda_stand_in.so",
        "LD_LIBRARY_PATH": f"{STAND_IN}:{STAND_IN / 'driver'}",
        "ROUNDEL_NCCL_LIBRARY": STAND_IN / "libnccl_stand_in.so",
        "PYTHONPATH": ROOT / "tests" / "gpu" / "check",
        "TMPDIR": roundel.directory,
        **variables,
    }
    command = ["env", *(f"{name}={value}" for name, value in env.items()), sys.executable, *arguments]
    return roundel.run("-np", 2, *flags, *command, status=status, timeout=200)


@pytest.mark.parametrize(
    ("mend", "case", "symptom"),
    [
        (
            "waiting-stream",
            "collective_cases.case_the_stream_that_waits_gets_the_result",
            "no event orders them",
        ),
        ("own-gpu", "step_cases.case_the_roots_optimizer_state_arrives_on_the_own_gpu", "a context on GPU 0"),
        ("no-look-at-values", "step_cases.case_a_bucket_takes_two_kernels_and_one_sum", "'syncs': 30"),
        ("no-wait-for-buckets", "step_cases.case_a_step_never_blocks_the_host", "the host has waited"),
    ],
)
def test_undoing_a_mend_fails_its_case(roundel, mend, case, symptom):
    result = run_on_stand_in(roundel, arguments=["-m", "worker", f"--undo={mend}", case], status=None)
    assert result.status != 0
    assert symptom in result.stderr


@pytest.mark.parametrize("ending", ["return", "commit"])
def test_garbage_is_neither_returned_nor_kept_by_a_subclass(roundel, ending):
    source = f"""if True:
        import gpu, torch, roundel.torch as hvd
        class Own(hvd.elastic.ObjectState):
            def save(self):
                self.saved = weight.detach().clone()
                super().save()
            def restore(self):
                weight.detach().copy_(self.saved)
        hvd.init()
        weight = torch.zeros(4, device=gpu.DEVICE, requires_grad=True)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0))
        @hvd.elastic.run
        def train(state):
            print("training with", hvd.size())
            weight.sum().backward()
            optimizer.step()
            if {ending == "commit"}:
                state.commit()
        train(Own())
        print(weight.tolist())
    """
    flags = ("-H", "localhost:1,127.0.0.2:1", "--min-np", 1, "--on-failure", "ban-host")
    result = run_on_stand_in(roundel, *flags, arguments=["-c", source], status=0, STAND_IN_FAULT="1:die:1")
    assert result.lines(0) == ["training with 2", "training with 1", str([-1.0] * 4)]


def test_a_static_job_never_shows_the_garbage_of_a_step_that_a_death_has_cut_short(roundel):
    source = """if True:
        import gpu, torch, roundel.torch as hvd
        hvd.init()
        weight = torch.zeros(4, device=gpu.DEVICE, requires_grad=True)
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 1.0))
        for _ in range(2):
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()
            print(weight.tolist()[0])
            hvd.barrier()
    """
    result = run_on_stand_in(roundel, arguments=["-c", source], status=137, STAND_IN_FAULT="1:die:2")
    assert result.lines(0) == ["-1.0"]
