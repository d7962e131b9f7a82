"""Names, attributes and variables that programs for Horovod use, beyond its documented API."""

import importlib
import os
import sys

import horovod.torch as hvd
import pytest
import torch
from horovod.common import util
from horovod.runner.common.util.env import get_env_rank_and_size
from horovod.runner.launch import run_commandline
from horovod.torch.elastic import state as handlers
from horovod.torch.optimizer import _DistributedOptimizer

from harness import python

NO_INIT = "none called init()"


@pytest.fixture
def _alone():
    hvd.init()
    yield
    hvd.shutdown()


def script(source):
    return [sys.executable, "-c", python(source)[-1]]


def test_questions_about_the_build_import_no_framework(roundel):
    result = roundel.run("-np", 1, *script("""
        import sys
        from horovod.common import util
        built = util.gloo_built, util.mpi_built, util.ddl_built, util.ccl_built
        print(*(each(verbose=True) for each in built), util.nccl_built(), "torch" in sys.modules)
    """))  # fmt: skip
    assert result.lines(0) == [f"True False False False {hvd.nccl_built()} False"]


def test_which_frameworks_can_be_used():
    assert [util.extension_available(name) for name in ("torch", "mxnet", "os")] == [True, False, False]
    assert util.gpu_available("torch") == (hvd.cuda_built() and torch.cuda.is_available())
    assert not util.gpu_available("mxnet")


def test_variables_are_set_and_put_back(monkeypatch):
    monkeypatch.setattr(os, "environ", {"CHANGED": "1", "KEPT": "2"})
    with util.env(CHANGED="3", KEPT=None, NEW="4"):
        assert os.environ == {"CHANGED": "3", "KEPT": "2", "NEW": "4"}
    assert os.environ == {"CHANGED": "1", "KEPT": "2"}


def test_the_rank_and_size_of_any_launcher(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert get_env_rank_and_size() == (0, 1)
    for rank, prefix in enumerate(("PMI", "OMPI_COMM_WORLD", "HOROVOD")):
        monkeypatch.setenv(f"{prefix}_RANK", str(rank))
        with pytest.raises(RuntimeError, match=f"{prefix}_SIZE"):
            get_env_rank_and_size()
        monkeypatch.setenv(f"{prefix}_SIZE", "5")
        assert get_env_rank_and_size() == (rank, 5)


def test_horovodrun_as_a_function(monkeypatch, capfd):
    monkeypatch.setattr(sys, "argv", ["horovodrun", "-np", "2", "printenv", "HOROVOD_SIZE"])
    run_commandline()
    assert capfd.readouterr().out.count(":2\n") == 2
    monkeypatch.setattr(sys, "argv", ["horovodrun", "-np", "1", "false"])
    with pytest.raises(RuntimeError, match="exited with status 1"):
        run_commandline()


def test_other_paths_to_names():
    assert hvd.mpi_ops.HorovodInternalError is hvd.HorovodInternalError
    loaders = importlib.import_module("horovod.data.data_loader_base")
    assert loaders.BaseDataLoader is importlib.import_module("horovod.data").BaseDataLoader


@pytest.mark.usefixtures("_alone")
def test_the_attributes_of_an_optimizer():
    model = torch.nn.Linear(1, 1)
    terms = {"op": hvd.Average, "process_set": hvd.global_process_set, "sparse_as_dense": True}
    terms |= {"gradient_predivide_factor": 2.0, "backward_passes_per_step": 3}
    plain = torch.optim.SGD(model.parameters())
    optimizer = hvd.DistributedOptimizer(plain, model.named_parameters(), **terms)
    assert isinstance(optimizer, _DistributedOptimizer)
    assert {name: getattr(optimizer, name) for name in terms} == terms
    assert optimizer._parameter_names[model.bias] == "bias"
    optimizer.backward_passes_per_step = 2
    assert optimizer.backward_passes_per_step == 2
    with pytest.raises(ValueError, match="at least 1"):
        optimizer.backward_passes_per_step = 0


@pytest.mark.usefixtures("_alone")
def test_the_arguments_of_handlers_and_the_attributes_of_a_sampler():
    model, sampler = torch.nn.Linear(1, 1), hvd.elastic.ElasticSampler(range(3), shuffle=False)
    assert (sampler.indices, sampler.processed_indices) == ([0, 1, 2], set())
    for handler, name, value in (
        (handlers.ModelStateHandler, "model", model),
        (handlers.OptimizerStateHandler, "optimizer", torch.optim.SGD(model.parameters())),
        (handlers.SamplerStateHandler, "sampler", sampler),
    ):
        assert handler(value).value is handler(value=value).value is handler(**{name: value}).value is value
        with pytest.raises(TypeError, match=f"`value` and `{name}`"):
            handler()


def test_stall_variables_that_the_script_sets_count(roundel):
    result = roundel.run("-np", 2, "--stall-check-warning-time-seconds", 900, *script("""
        import os, signal, horovod.numpy as hvd
        os.environ.update(HOROVOD_STALL_CHECK_TIME_SECONDS="1", HOROVOD_STALL_SHUTDOWN_TIME_SECONDS="2")
        os.environ.update(HOROVOD_STALL_CHECK_DISABLE="no")
        hvd.init()
        signal.pause() if hvd.rank() else hvd.barrier()
    """), status=125)  # fmt: skip
    assert "for rank 1 on localhost, which is the stall shutdown time" in result.verdict
    assert result.verdict.count("the program's HOROVOD_STALL_CHECK_DISABLE=no is ignored") == 1


@pytest.mark.parametrize(
    ("source", "warns"),
    [("import horovod.numpy", True), ("import horovod.numpy as hvd; hvd.init()", False), ("pass", False)],
)
def test_horovodrun_says_when_no_worker_has_called_init(monkeypatch, capfd, source, warns):
    monkeypatch.setattr(sys, "argv", ["horovodrun", "-np", "2", *script(source)])
    run_commandline()
    assert capfd.readouterr().err.count(NO_INIT) == warns


def test_roundel_run_expects_no_init(roundel):
    assert NO_INIT not in roundel.run("-np", 2, *script("import roundel.numpy")).stderr
