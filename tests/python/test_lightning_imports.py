"""Each order of imports, with no launcher. on_every_rank/check_lightning.py tests the training."""

import subprocess
import sys

# Each case runs in a fork, so that they share the seconds that it takes to import PyTorch.
PROGRAM = """
import multiprocessing, pickle, sys, warnings
import torch, torchmetrics, torch._dynamo


def train(pl, strategy, devices=1, wrap=lambda model: model):
    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(()))

        def training_step(self, batch):
            return self.weight * batch

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = pl.Trainer(strategy=strategy, accelerator="cpu", devices=devices, max_epochs=1, **quiet)
    trainer.fit(wrap(model := Model()), [2.0])
    assert (trainer.strategy.strategy_name, trainer.world_size, model.weight.item()) == ("horovod", 1, -2)


def horovod_first():
    import horovod.torch as hvd
    assert not [name for name in sys.modules if name.startswith(("lightning.", "pytorch_lightning"))]
    import pytorch_lightning, lightning
    train(pytorch_lightning, "horovod")
    hvd.shutdown()
    assert not torch.distributed.is_initialized()
    train(lightning, "horovod")


def lightning_first():
    import pytorch_lightning, lightning
    import horovod.torch
    train(lightning, "horovod", wrap=lambda model: torch.compile(model, backend="eager"))
    with warnings.catch_warnings(record=True) as caught:
        train(pytorch_lightning, "horovod", devices=2)
    assert any("roundel run -np 2" in str(each.message) for each in caught)


def class_first():
    from lightning_horovod import HorovodStrategy
    import lightning
    train(lightning, pickle.loads(pickle.dumps(HorovodStrategy())))
    import pytorch_lightning
    train(pytorch_lightning, HorovodStrategy())


for case in (horovod_first, lightning_first, class_first):
    child = multiprocessing.get_context("fork").Process(target=case, daemon=True)
    child.start()
    child.join(30)
    print(case.__name__, child.exitcode, file=open("statuses", "a"))
"""


def test_either_package_finds_the_strategy_in_any_order_of_imports(tmp_path):
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=115)
    assert done.returncode == 0, done.stderr
    statuses = (tmp_path / "statuses").read_text()
    assert statuses == "horovod_first 0\nlightning_first 0\nclass_first 0\n", done.stderr
