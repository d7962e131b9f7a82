"""The package as a whole: its alias, `run`, interrupts, the examples, and programs that do not use it."""

import importlib
import os
import re
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from horovod.data import AsyncDataLoaderMixin, BaseDataLoader

import horovod
from harness import ROOT, wait_until

pytestmark = pytest.mark.timeout(400)  # Each new worker takes seconds to import PyTorch.
EXAMPLES = ROOT / "examples" / "python"


def python(source):
    return [sys.executable, "-c", textwrap.dedent(source)]


MODULES = """
    torch torch.mpi_ops torch.functions torch.optimizer torch.compression torch.sync_batch_norm
    torch.elastic.state torch.elastic.sampler common.exceptions common.process_sets common.elastic runner data
"""


@pytest.mark.parametrize("name", MODULES.split())
def test_horovods_modules_are_roundels(name):
    alias = importlib.import_module(f"horovod.{name}")
    assert alias is importlib.import_module(f"roundel.{name}")
    assert alias.__spec__.name == f"roundel.{name}"


def test_submodules_are_attributes():
    assert horovod.runner.run is horovod.run
    assert issubclass(horovod.common.exceptions.HorovodInternalError, RuntimeError)


def test_what_is_not_there_says_so():
    assert horovod.__version__ == "0.28.1"
    with pytest.raises(ModuleNotFoundError, match=r"Roundel's, which has no horovod\.ray"):
        importlib.import_module("horovod.ray")
    with pytest.raises(ModuleNotFoundError, match=r"no horovod\.runner\.common\.service; use TensorFlow's"):
        importlib.import_module("horovod.runner.common.service.compute_service")
    with pytest.raises(ModuleNotFoundError, match=r"horovod\.nothing"):
        importlib.import_module("horovod.nothing")


def test_run_ships_a_closure_and_gathers_results_of_any_size(anywhere):
    launcher, (a, b, _) = anywhere
    # The outer job only puts the caller on the head of the cluster.
    result = launcher.run("-np", 1, *python(f"""
        import horovod, sys
        large = bytes(range(256)) * 20_000
        def work(first, second):
            import horovod.numpy as hvd
            hvd.init()
            print("no end of line", end="")
            return large[hvd.rank():], first + second + hvd.rank()
        results = horovod.run(work, (10,), {{"second": 20}}, num_proc=3, hosts="{a}:2,{b}:1")
        assert results == [(large[rank:], 30 + rank) for rank in range(3)]
    """))  # fmt: skip
    assert sorted(result.lines(0)) == [f"[{rank}]<stdout>:no end of line" for rank in range(3)]


def test_run_in_an_elastic_job_whose_rank_0_dies():
    def work():
        import horovod.numpy as hvd

        @hvd.elastic.run
        def train(state):
            while state.step < 5:
                if hvd.rank() == 0 and state.step == 3 and hvd.size() == 4:
                    signal.raise_signal(signal.SIGKILL)
                state.step += 1
                state.commit()
            return hvd.rank()

        hvd.init()
        return train(hvd.elastic.ObjectState(step=0))

    hosts = ",".join(f"127.0.0.{number}:1" for number in range(1, 5))
    assert horovod.run(work, num_proc=4, min_num_proc=2, hosts=hosts) == [0, 1]


def test_run_leaves_the_callers_packages_out_of_another_interpreter(tmp_path, monkeypatch):
    other = tmp_path / "other python"
    other.write_text(f'#!/bin/sh\nCHOSEN=other exec {sys.executable} "$@"\n')
    other.chmod(0o755)
    monkeypatch.setattr(sys, "path", [*sys.path, "/packages/of/the/caller"])

    def look():
        return os.environ.get("CHOSEN"), "/packages/of/the/caller" in sys.path

    assert horovod.run(look) == [(None, True)]
    assert horovod.run(look, executable=str(other)) == [("other", False)]


@pytest.mark.parametrize(("env", "keeps"), [({}, True), ({"MALLOC_TRIM_THRESHOLD_": "131072"}, False)])
def test_freed_gradients_stay_on_the_heap_unless_the_user_has_chosen(roundel, env, keeps):
    result = roundel.run("-np", 1, *python("""
        import resource
        from roundel.common import heap
        heap.keep_freed(100 << 20)
        for step in range(2):
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            gradients = [b"1" * (10 << 20) for _ in range(10)]
            del gradients
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
    """), env=env)  # fmt: skip
    assert (int(result.lines(0)[0]) < 20) == keeps


def test_a_batch_norm_evaluates_before_init(roundel):
    result = roundel.run("-np", 1, *python("""
        import torch, horovod.torch as hvd
        print(hvd.SyncBatchNorm(1, eps=3).eval()(torch.tensor([[4.0]])).item())
    """))  # fmt: skip
    assert result.lines(0) == ["2.0"]


def test_run_says_why_it_failed():
    with pytest.raises(RuntimeError, match=r"(?s)exited with status 1.*ZeroDivisionError"):
        horovod.run(lambda: 1 / 0)
    with pytest.raises(ValueError, match="exclude each other"):
        horovod.run(int, hosts="a:1", hostfile="b")
    with pytest.raises(ValueError, match="status 2"), pytest.warns(DeprecationWarning, match="num_proc"):
        horovod.run(int, np=2, hosts="localhost:1")


@pytest.mark.parametrize(
    "wait", ["hvd.init()", "hvd.allreduce([1])", "hvd.synchronize(hvd.allreduce_async([1]))"]
)
def test_ctrl_c_ends_a_wait(roundel, wait):
    job = roundel.start("-np", 2, *python(f"""
        import os, signal, horovod.numpy as hvd
        if {wait != "hvd.init()"}:
            hvd.init()
            hvd.barrier()
        if os.environ["RANK"] == "1":
            signal.pause()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print("waiting")
            {wait}
        except KeyboardInterrupt:
            raise SystemExit(9)
    """))  # fmt: skip
    job.wait_for("waiting")
    worker = job.worker(0)
    wait_until(lambda: ") S " in Path(f"/proc/{worker.pid}/stat").read_text(), "rank 0 to sleep")
    worker.kill(signal.SIGINT)
    assert job.wait().status == 9


def test_a_programs_own_handler_can_save_with_a_collective(roundel):
    job = roundel.start("-np", 2, "--grace-period", 30, *python("""
        import signal, time, horovod.numpy as hvd
        hvd.init()
        hvd.barrier()
        stop = []
        signal.signal(signal.SIGINT, lambda *_: stop.append(1))
        print("ready")
        while hvd.rank() == 1 and not stop:
            time.sleep(0.01)
        time.sleep(hvd.rank())  # Longer than an interrupted wait would last.
        print("saved", hvd.allreduce(1, op=hvd.Sum))
    """))  # fmt: skip
    job.wait_for("ready", count=2)
    job.launcher.send_signal(signal.SIGINT)
    assert job.wait().stdout.count("saved 2") == 2


def test_the_loader_prefetches_passes_on_errors_and_can_be_closed():
    class Loader(AsyncDataLoaderMixin, BaseDataLoader):
        def __len__(self):
            return len(self.numbers)

        def _iterate(self):
            return (10 // number for number in self.numbers)

        def _process_batch(self, batch):
            return -batch

    loader = Loader(2)
    loader.numbers = [1, 2, 5]
    assert list(loader) == list(loader) == [-10, -5, -2]
    loader.numbers = [1, 0]
    with pytest.raises(ZeroDivisionError):
        list(loader)
    loader.numbers = range(1, 10**9)
    batches = iter(loader)
    next(batches)
    loader.close_async_loader()
    assert next(batches, None) is None


def test_the_lightning_example_learns(roundel):
    result = roundel.run(
        "-np", 2, sys.executable, EXAMPLES / "train_lightning.py", "--epochs", 1, timeout=110
    )
    assert float(result.lines(0)[-1].removeprefix("test accuracy: ")) > 0.8


def test_the_manuals_snippets_run_as_printed(roundel, tmp_path):
    snippets = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text())
    assert len(snippets) >= 3
    (tmp_path / "manual.py").write_text("\n".join(snippets))
    roundel.run("-np", 2, sys.executable, "manual.py", timeout=110)


def test_the_manuals_elastic_program_trains_as_printed(roundel, tmp_path):
    program = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "elastic.md").read_text())[1]
    check = "assert torch.allclose(model.weight, torch.ones(1, 16), atol=1e-3), model.weight"
    (tmp_path / "train.py").write_text(program + check)
    roundel.run("-np", 2, "--min-np", 1, sys.executable, "train.py", timeout=110)
    assert (tmp_path / "model.pt").exists()


def test_an_unmodified_ddp_script_runs_and_is_restarted_after_a_failure(anywhere):
    launcher, (a, b, _) = anywhere
    result = launcher.run("-H", f"{a}:1,{b}:1", "--max-restarts", 1, *python("""
        import os, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
        if dist.get_rank() == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
            os._exit(3)
        model(torch.tensor([float(dist.get_rank())])).backward()
        print(model.module.weight.grad.item())
        dist.destroy_process_group()
    """), timeout=110)  # fmt: skip
    assert result.lines(0) == result.lines(1) == ["0.5"]
    assert "restart 1 of 1" in result.verdict
