"""The same programs give the same numbers on Gloo and on Roundel. matches_gloo_worker.py holds them."""

import contextlib
import sys
from pathlib import Path

import pytest
import torch

from harness import Launcher

WORKER = Path(__file__).with_name("matches_gloo_worker.py")

pytestmark = [
    pytest.mark.skipif(
        torch.__version__ < "2.16", reason="needs PyTorch 2.16: older ones have no full back end"
    ),
    pytest.mark.timeout(700),
]

PYTORCH_CASES = [
    "ddp",
    "ddp_unused_parameters",
    "ddp_power_sgd",
    "ddp_sparse_gradients",
    "fsdp2",
    "hsdp",
    "tensor_parallel",
    "tensor_parallel_with_fsdp2",
    "pipeline_1f1b",
    "checkpoint_resharded",
    "checkpoint_async",
    "compiled_ddp",
    "compiled_collectives",
]
HUGGING_FACE_CASES = ["trainer", "accelerate"]

# In all other cases every rank must end with the same weights.
WITHOUT_REPLICAS = {"pipeline_1f1b", "compiled_collectives"}

# Sums in another order differ by this much at most.
ROUNDING = {"rtol": 1e-5, "atol": 1e-5}


class Runs:
    """Runs cases on one back end, as many in a job as it can: the imports take longer than the cases."""

    def __init__(self, launcher, backend, hosts, cases):
        self._launcher, self._backend, self._hosts = launcher, backend, hosts
        self._ranks = range(sum(int(host.split(":")[1]) for host in hosts.split(",")))
        self._folder = launcher.directory / backend
        self._waiting = list(cases)
        self._failures = {}

    def numbers(self, case):
        """What each rank has saved."""
        if case in self._waiting:
            self._waiting.remove(case)
            self._run([case, *self._waiting])
        if case in self._failures:
            pytest.fail(f"{case} failed on {self._backend}: {self._failures[case]}", pytrace=False)
        backends, numbers = zip(
            *(torch.load(self._folder / f"{case}.{r}.pt") for r in self._ranks), strict=True
        )
        assert set(backends) == {self._backend}
        return numbers

    def _run(self, cases):
        """A failure ends the job. The cases after it wait for another."""
        flags = ["--torch-backend", self._backend] if self._backend != "gloo" else []
        env = {"GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1", "TMPDIR": str(self._launcher.directory)}
        job = self._launcher.start(
            "-H", self._hosts, *flags, sys.executable, WORKER, self._folder, *cases, env=env
        )
        try:
            result = job.wait(timeout=300)
            failure = result if result.status != 0 else None
        except AssertionError as hang:
            job.kill()
            failure = hang
        self._waiting = []
        if failure:
            printed = job.output().stdout
            culprit = next((case for case in cases if f":{case} finished " not in printed), cases[-1])
            self._failures[culprit] = failure
            self._waiting = cases[cases.index(culprit) + 1 :]


@contextlib.contextmanager
def both_backends(request, tmp_path_factory, hosts):
    """For those cases of the requesting fixture's tests that pytest was asked to run."""
    items = [item for item in request.session.items if request.fixturename in item.fixturenames]
    cases = [item.callspec.params["case"] for item in items]
    folders = tmp_path_factory.mktemp(request.fixturename), tmp_path_factory.mktemp("logs")
    with contextlib.closing(Launcher(*folders)) as launcher:
        yield [Runs(launcher, backend, hosts, cases) for backend in ("gloo", "roundel")]


@pytest.fixture(scope="module")
def pytorch_runs(request, tmp_path_factory):
    with both_backends(request, tmp_path_factory, "localhost:2,127.0.0.2:2") as runs:
        yield runs


@pytest.fixture(scope="module")
def hugging_face_runs(request, tmp_path_factory, distilgpt2):
    # The sum of two is the same in either order, so the Trainer's Adam has no rounding error to magnify.
    with both_backends(request, tmp_path_factory, "localhost:2") as runs:
        yield runs


def check_training(case, ranks):
    """Fails if a run could match another without any communication having mattered."""
    assert len({tuple(numbers["losses"]) for numbers in ranks}) > 1, "all ranks saw the same data"
    for numbers in ranks:
        pairs = zip(numbers["before"], numbers["after"], strict=True)
        change = max((after - before).abs().max() for before, after in pairs)
        assert change > 100 * ROUNDING["atol"], "training did not change the weights"
        if case not in WITHOUT_REPLICAS:
            torch.testing.assert_close(numbers["after"], ranks[0]["after"], **ROUNDING)


def compare(case, gloo, roundel):
    expected = gloo.numbers(case)
    check_training(case, expected)
    # A difference is reported by rank, name and index.
    torch.testing.assert_close(roundel.numbers(case), expected, **ROUNDING)


@pytest.mark.parametrize("case", PYTORCH_CASES)
def test_pytorch(pytorch_runs, case):
    compare(case, *pytorch_runs)


@pytest.mark.parametrize("case", HUGGING_FACE_CASES)
def test_hugging_face(hugging_face_runs, case):
    compare(case, *hugging_face_runs)
