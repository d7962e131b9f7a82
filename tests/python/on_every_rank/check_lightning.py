"""The strategy gives the numbers of DDP on Gloo. Where DDP fails, it gives those of one process."""

import contextlib
import re
import signal
import time
from pathlib import Path

import lightning.pytorch as pl
import lightning_models as models
import pytest
import torch
import torch.distributed as dist
from lightning.fabric.utilities.distributed import _InfiniteBarrier
from lightning.pytorch import callbacks
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.testing import assert_close
from torch.utils.data import DataLoader, DistributedSampler

import roundel.torch as hvd
from lightning_horovod import HorovodStrategy
from roundel.common.drift import DriftWarning

DATA = torch.randn(24, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
MANUAL = Path(__file__).parents[3] / "docs" / "lightning.md"
# In PyTorch 2.5, freeing a group on Gloo right after its last collective may deadlock on the GIL.
LAST_ON_GLOO = []


@pytest.fixture(autouse=True)
def _no_default_group():
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def folder(tmp_path):
    """The same on all ranks."""
    return hvd.broadcast_object(tmp_path)


@contextlib.contextmanager
def gloo(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", f"file://{folder}/store", rank=hvd.rank(), world_size=hvd.size())
        LAST_ON_GLOO[:] = [dist.group.WORLD]
        yield
        dist.destroy_process_group()


def trainer_for(strategy, **options):
    if "ddp" in str(strategy):
        options["devices"] = hvd.size()
    defaults = {"max_epochs": 2, "enable_checkpointing": False, "num_sanity_val_steps": 1, **QUIET}
    return pl.Trainer(strategy=strategy, **{**defaults, **options})


def model_for(strategy, kind=models.Regression):
    """Each rank starts with other weights."""
    torch.manual_seed(0 if strategy == "auto" else hvd.rank())
    return kind().double()


def loader_for(strategy):
    """The batch of a lone process is those of all ranks together."""
    if strategy == "auto":
        return DataLoader(DATA, 4 * hvd.size())
    return DataLoader(DATA, 4, sampler=DistributedSampler(DATA, hvd.size(), hvd.rank(), shuffle=False))


def fit(strategy, kind=models.Regression, ckpt_path=None, **options):
    model, trainer = model_for(strategy, kind), trainer_for(strategy, **options)
    trainer.fit(model, loader_for(strategy), loader_for(strategy), ckpt_path=ckpt_path)
    return trainer


def weights(trainer):
    return {name: each.detach() for name, each in trainer.lightning_module.named_parameters()}


def numbers(trainer):
    return {
        "weights": weights(trainer),
        "metrics": trainer.callback_metrics,
        "progress": [trainer.current_epoch, trainer.global_step],
        "rates": [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups],
        # DDP leaves the last batch's statistics on the other ranks.
        "buffers": hvd.broadcast_object(dict(trainer.lightning_module.named_buffers())),
    }


def assert_same_on_all_ranks(value):
    assert_close(value, hvd.broadcast_object(value), rtol=0, atol=0)


def pruning(name="l1_unstructured", **options):
    return [callbacks.ModelPruning(name, parameter_names=["weight"], amount=0.3, **options)]


LIKE_DDP = {
    "accumulation": lambda: {"accumulate_grad_batches": 2},
    "accumulation scheduler": lambda: {"callbacks": [callbacks.GradientAccumulationScheduler({0: 3, 1: 1})]},
    "clipping by norm": lambda: {"gradient_clip_val": 0.05},
    "clipping by value": lambda: {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
    "clipping in a hook": lambda: {"kind": models.Inspecting},
    "loss scaling that overflows at first": lambda: {
        "kind": models.SinglePrecision,
        "plugins": [pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", 2.0**17))],
    },
    "metrics and plateau": lambda: {"kind": models.Plateau, "max_epochs": 3},
    "buffers": lambda: {"kind": models.Normalised, "val_check_interval": 1},
    "buffers and accumulation": lambda: {"kind": models.Normalised, "accumulate_grad_batches": 2},
    "all_gather with gradients": lambda: {"kind": models.Contrastive},
    "prepare_data": lambda: {"kind": models.Preparing},
    "unused parameters": lambda: {"kind": models.Branching},
    "optimizer that copies weights": lambda: {"kind": models.Anchored},
    "manual": lambda: {"kind": models.Manual},
    "two optimizers": lambda: {"kind": models.TwoPlayers},
    "pruning": lambda: {"callbacks": pruning(use_lottery_ticket_hypothesis=False)},
    "swa": lambda: {"callbacks": [callbacks.StochasticWeightAveraging(0.02, 1)], "max_epochs": 3},
    "swa with batch norm": lambda: {
        "kind": models.Normalised,
        "callbacks": [callbacks.StochasticWeightAveraging(0.02, 1)],
    },
}


@pytest.mark.parametrize("case", LIKE_DDP)
def test_fit_like_ddp(case, folder):
    ddp = "ddp_find_unused_parameters_true" if case in ("unused parameters", "two optimizers") else "ddp"
    with gloo(folder):
        expected = numbers(fit(ddp, **LIKE_DDP[case]()))
    trainer = fit("horovod", **LIKE_DDP[case]())
    assert dist.get_backend() == "roundel"
    assert_close(numbers(trainer), expected)
    assert_same_on_all_ranks(trainer.lightning_module.state_dict())


def test_early_stopping_and_the_best_checkpoint_like_ddp(folder):
    def run(strategy):
        stop = callbacks.EarlyStopping("error", min_delta=0.02, patience=1)
        best = callbacks.ModelCheckpoint(folder / strategy, monitor="error")
        trainer = fit(
            strategy, models.Measured, max_epochs=9, enable_checkpointing=True, callbacks=[stop, best]
        )
        assert 1 < trainer.current_epoch < 9
        hvd.barrier()  # Rank 0 has removed the worse checkpoints.
        assert [str(each) for each in (folder / strategy).iterdir()] == [best.best_model_path]
        saved = torch.load(best.best_model_path, weights_only=False)
        return (
            numbers(trainer),
            best.best_model_score,
            saved["state_dict"],
            saved["optimizer_states"][0]["state"],
        )

    with gloo(folder):
        expected = run("ddp")
    assert_close(run("horovod"), expected)


def test_lightnings_own_sampler_and_evaluation_like_ddp(folder):
    def run(strategy):
        model, trainer = model_for(strategy, models.Measured), trainer_for(strategy, max_epochs=1)
        uneven = DataLoader(DATA[:13], 2)
        before = trainer.validate(model, uneven, verbose=False)
        trainer.fit(model, DataLoader(DATA[:13], 2, shuffle=True))
        return before, trainer.test(model, uneven, verbose=False), trainer.predict(model, uneven)

    with gloo(folder):
        expected = run("ddp")
    assert_close(run("horovod"), expected)


LIKE_ONE_PROCESS = {
    "thawing": lambda: {"kind": models.Finetuned, "callbacks": [models.Thaw()], "max_epochs": 3},
    "new layer and optimizer": lambda: {"callbacks": [models.NewHead()]},
    "lottery ticket": lambda: {"callbacks": pruning(apply_pruning=lambda epoch: epoch == 0)},
    "line search": lambda: {"kind": models.LineSearch, "max_epochs": 1},
}


@pytest.mark.parametrize("case", LIKE_ONE_PROCESS)
def test_fit_like_one_process(case):
    expected = weights(fit("auto", **LIKE_ONE_PROCESS[case]()))
    assert_close(weights(fit("horovod", **LIKE_ONE_PROCESS[case]())), expected)


@pytest.mark.parametrize("kind", [models.PlainBackward, models.AssignedGradients, models.SecondBackward])
def test_gradients_that_bypass_lightning_are_averaged_with_a_warning(kind):
    expected = weights(fit("auto", kind))
    with pytest.warns(UserWarning, match="averaged only at its step"):
        assert_close(weights(fit("horovod", kind)), expected)


def test_sync_batchnorm_is_like_one_process_and_is_undone():
    expected = fit("auto", models.Normalised).lightning_module
    model = fit("horovod", models.Normalised, sync_batchnorm=True).lightning_module
    assert_close(model.state_dict(), expected.state_dict())
    assert type(model.norm) is torch.nn.BatchNorm1d


def test_sync_batchnorm_refuses_to_lose_a_layers_own_forward():
    class Activated(torch.nn.BatchNorm1d):
        def forward(self, batch):
            return super().forward(batch).relu()

    model = model_for("horovod")
    model.norm = Activated(6)
    with pytest.raises(ValueError, match=r"would lose the forward\(\) of norm"):
        trainer_for("horovod", sync_batchnorm=True).fit(model, loader_for("horovod"))


def test_resuming_is_like_one_process_that_never_stopped(folder):
    expected = weights(fit("auto"))
    fit("horovod", max_epochs=1, enable_checkpointing=True, default_root_dir=folder)
    (checkpoint,) = folder.glob("checkpoints/*")
    assert_close(weights(fit("horovod", ckpt_path=checkpoint)), expected)


def test_a_scheduler_sees_the_mean_of_a_metric_that_is_not_synced():
    assert fit("horovod", models.RankwisePlateau).optimizers[0].param_groups[0]["lr"] == 0.025


def test_random_pruning_takes_the_masks_of_rank_0():
    model = fit(
        "horovod", callbacks=pruning("random_unstructured", resample_parameters=True)
    ).lightning_module
    assert (model.body.weight == 0).any()
    assert_same_on_all_ranks(model.state_dict())


def test_what_differs_by_design_stays_with_its_rank():
    class Caching(models.Normalised):
        _ddp_params_and_buffers_to_ignore = ("head.bias",)

        def training_step(self, batch):
            self.register_buffer("cache", torch.zeros(1 + self.global_rank), persistent=False)
            return self.loss(batch)

    model = fit(HorovodStrategy(), Caching).lightning_module
    assert len(model.cache) == 1 + hvd.rank()
    assert len(hvd.allgather(model.head.bias.detach()).unique()) == hvd.size()
    model = fit(HorovodStrategy(broadcast_buffers=False), models.Normalised).lightning_module
    assert len(hvd.allgather(model.norm.running_mean[:1]).unique()) == hvd.size()
    assert_same_on_all_ranks(model.offset)


def test_weights_that_drift_apart_are_named(recwarn):
    def disturb(trainer, module):
        module.head.bias.data += trainer.global_rank

    fit("horovod", max_epochs=4, callbacks=[callbacks.LambdaCallback(on_train_start=disturb)])
    messages = [str(each.message) for each in recwarn if each.category is DriftWarning]
    assert ["head.bias is not the same" in each for each in messages] == ([] if hvd.rank() else [True])


def test_compression_rounds_the_gradients():
    exact, rounded = weights(fit("horovod")), weights(fit(HorovodStrategy(compression=hvd.Compression.bf16)))
    assert_close(rounded, exact, rtol=0, atol=0.01)
    assert not torch.equal(rounded["head.weight"], exact["head.weight"])
    assert_same_on_all_ranks(rounded)


@pytest.mark.parametrize(("signalled", "steps"), [(1, 2), (3, 3)])
def test_sigterm_to_one_rank_stops_all_after_the_same_batch(signalled, steps):
    def send(trainer, *_):
        if trainer.global_rank == 1 and trainer.global_step == signalled:
            signal.raise_signal(signal.SIGTERM)

    trainer = trainer_for(
        "horovod", max_steps=3, callbacks=[callbacks.LambdaCallback(on_train_batch_end=send)]
    )
    with pytest.raises(SIGTERMException):
        trainer.fit(model_for("horovod"), DataLoader(DATA, 1))
    assert trainer.global_step == steps


def test_the_barrier_around_prepare_data_waits_for_a_late_rank(folder):
    fit("horovod", max_epochs=0)
    with _InfiniteBarrier():
        if hvd.rank() == 1:
            time.sleep(0.1)
            (folder / "prepared").touch()
    assert (folder / "prepared").exists()


def test_groups_of_either_kind():
    strategy = fit("horovod", max_epochs=0).strategy
    own, pair = torch.tensor(hvd.rank() + 1), [0, hvd.size() - 1]
    process_set = hvd.add_process_set(pair) if hvd.size() > 2 else hvd.global_process_set
    for group in (process_set, dist.new_group(pair)):
        if hvd.rank() in pair:
            assert strategy.reduce(own, group) == (1 + hvd.size()) / 2
            assert strategy.reduce(own, group, dist.ReduceOp.SUM) == 1 + hvd.size()
            assert strategy.all_gather(own, group).tolist() == [1, hvd.size()]
    if hvd.size() > 2:
        hvd.remove_process_set(process_set)
    with pytest.raises(ValueError, match="'median' is no way to reduce"):
        strategy.reduce(own, reduce_op="median")


def test_the_manuals_snippets_run_as_printed(folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", MANUAL.read_text())), names)
    assert names["trainer"].world_size == hvd.size()
    assert names["scores"]["accuracy"] > 0.9
    assert_same_on_all_ranks(names["scores"])
