"""hvd.elastic in jobs that lose and gain workers."""

import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness.chaos import Chaos
from harness.elastic import ElasticJob

pytestmark = pytest.mark.timeout(400)  # Each new worker takes seconds to import PyTorch.
HERE = Path(__file__).parent
WORKER = HERE / "elastic_worker.py"
A, B, C, D = (f"127.0.0.{number}" for number in range(1, 5))


def job_of(kind):
    class PythonJob(ElasticJob):
        @staticmethod
        def worker_command():
            return f"{sys.executable} {WORKER} kind={kind}"

        def undisturbed(self, epochs):
            """Each worker has compared its state with the one right result."""
            return f"epochs {epochs} exact"

    return PythonJob


@pytest.mark.parametrize("kind", ["torch", "own"])
def test_samples_and_lazy_state_survive_a_drain_the_death_of_rank_0_and_slow_and_dying_newcomers(
    roundel, kind
):
    job = job_of(kind)(
        roundel, "--min-np", 1, "-np", 3, hosts=f"{A}:1 {B}:1 {C}:1", settings="gate=gate every=3"
    )
    job.await_size(3, timeout=100)
    job.agent(B).kill(signal.SIGTERM)
    job.await_size(2)

    job.list_hosts(f"{A}:1 {C}:1 {D}:2")
    job.job.wait_for("planned as", count=5, timeout=100)
    assert job.size_now() == 2
    job.workers(D)[0].kill()
    job.workers(A)[0].kill()
    (job.directory / "gate").touch()
    assert int(job.await_size(4, timeout=100)["step"]) > 0
    result = job.finish()
    assert re.search(r"drains; going on with 2 workers from commit \d+, 0 steps lost", result.verdict)
    assert "Traceback" not in result.stderr


def test_chaos(own_cluster):
    chaos = Chaos(*own_cluster, 1, job_of("object"))
    chaos.run(15)
    errors = re.findall(r"<stderr>:[\w.]+(?:Error|Exception)\b.*", chaos.job.finish(linger=15).stderr)
    assert [error for error in errors if "Cannot pickle standard input" not in error] == []


def test_a_job_of_another_size_resumes_from_a_checkpoint(roundel):
    def run(size, epochs):
        words = ("kind=torch", f"epochs={epochs}", "resumes=1")
        return roundel.run(
            "-np", size, "--checkpoint-dir", "saved", sys.executable, WORKER, *words, timeout=100
        )

    run(2, 1)
    assert run(1, 2).lines(0)[1:] == ["running as rank 0 of 1 from step 63", "epochs 2 exact"]


def test_a_checkpoint_of_the_first_release_opens(roundel, tmp_path):
    shutil.copytree(HERE / "fixtures" / "checkpoint_v1", tmp_path / "saved")
    result = roundel.run(
        "-np", 1, "--checkpoint-dir", "saved", sys.executable, WORKER, "kind=torch", "epochs=2"
    )
    assert result.lines(0)[1:] == ["running as rank 0 of 1 from step 126", "epochs 2 exact"]


def test_a_state_that_keeps_its_own_data_does_not_resume_without_it(roundel):
    command = ("-np", 1, "--checkpoint-dir", "saved", sys.executable, WORKER, "kind=own")
    roundel.run(*command)
    assert "derive it from ObjectState or TorchState" in roundel.run(*command, status=1).stderr


def test_a_state_that_keeps_its_own_data_may_commit_before_it_is_run(roundel):
    source = """if True:
        import horovod.numpy as hvd
        class Counter(hvd.elastic.State):
            def save(self): self.saved = self.count
            def sync(self): self.count = hvd.broadcast_object(self.count)
        hvd.init()
        state = Counter()
        state.count = 7 + hvd.rank()
        state.commit()
        print(hvd.elastic.run(lambda state: state.count)(state))
    """
    result = roundel.run("-np", 2, "--min-np", 2, sys.executable, "-c", source)
    assert result.lines(0) == result.lines(1) == ["7"]


def test_a_mismatch_is_not_retried(roundel):
    source = """if True:
        import horovod.numpy as hvd
        hvd.init()
        hvd.elastic.run(lambda state: hvd.allreduce([1] * (1 + hvd.rank())))(hvd.elastic.ObjectState())
    """
    result = roundel.run("-np", 2, "--min-np", 2, sys.executable, "-c", source, status=1)
    assert "ranks disagree about the shape" in result.stderr
