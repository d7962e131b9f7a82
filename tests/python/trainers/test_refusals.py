"""What an elastic trainer cannot recover is an error that says so. These run with no launcher."""

import subprocess
import sys

import pytest

PROGRAM = """if True:
    import lightning.pytorch as pl, pytest, torch, transformers
    from torch.utils.data import DataLoader, IterableDataset
    from roundel.lightning import ElasticStrategy
    from roundel.trainers import commits
    from roundel.trainers.batches import Batches
    from roundel.transformers import Elastic

    class Stream(IterableDataset):
        def __iter__(self):
            yield {"input": torch.ones(1)}

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            return self.weight * batch.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1)

    def fit(data, **options):
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = pl.Trainer(strategy=ElasticStrategy(), accelerator="cpu", max_epochs=1, **quiet, **options)
        trainer.fit(Model(), data)

    def train(data, plugin=None, **options):
        arguments = transformers.TrainingArguments(use_cpu=True, max_steps=1, **options)
        trainer = transformers.Trainer(Model(), arguments, train_dataset=data, callbacks=[Elastic()])
        if plugin:  # As its constructor does, given a GPU or DeepSpeed.
            assert getattr(trainer, plugin) is False
            setattr(trainer, plugin, True)
        trainer.train()

    loader = DataLoader([1.0, 2.0])
    for mistake, text in (
        (lambda: Elastic(commit_every=0), "commit_every"),
        (lambda: fit(DataLoader(Stream())), "an IterableDataset"),
        (lambda: fit([torch.ones(1)]), "position in a"),
        (lambda: fit([loader, loader]), "one training DataLoader"),
        (lambda: fit(loader, callbacks=[pl.callbacks.StochasticWeightAveraging(1.0)]), "StochasticWeight"),
        (lambda: train(Stream()), "an IterableDataset"),
        (lambda: train([{}], auto_find_batch_size=True), "auto_find_batch_size"),
        (lambda: train([{}], "is_fsdp_enabled"), "with fsdp"),
        (lambda: train([{}], "is_deepspeed_enabled"), "with deepspeed"),
    ):
        with pytest.raises(ValueError, match=text):
            mistake()
        commits._has_run = False
    fit(loader)
    with pytest.raises(RuntimeError, match="only once"):
        fit(loader)

    orders = iter([[0, 1], [1, 0]])
    unrepeatable = type("Sampler", (), {"__iter__": lambda _: iter(next(orders))})()
    batches = Batches(loader := DataLoader([1.0, 2.0], sampler=unrepeatable), int, None)
    next(iter(loader))
    batches.load_state_dict(batches.state_dict())
    with pytest.raises(RuntimeError, match="has not repeated"):
        list(loader)
"""


@pytest.mark.timeout(300)
def test_what_cannot_be_recovered_is_refused(tmp_path):
    pytest.importorskip("accelerate")
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
