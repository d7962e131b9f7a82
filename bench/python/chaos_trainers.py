"""A worker of `bench/chaos training` that tunes distilgpt2. Its plan is in the working directory."""

from pathlib import Path
from typing import Any
from unittest import mock

import torch
from transformers import AutoModelForCausalLM

import roundel.distributed as rd
from fingerprints import fingerprints
from roundel.common import basics
from training_chaos.killer import Killer

killer = Killer(Path.cwd())
torch.manual_seed(0)
model: Any = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
# An epoch has 6 steps.
rows = [{"input_ids": row, "labels": row} for row in torch.randint(model.config.vocab_size, (12, 16))]
has_resumed = False


def make_state(state: rd.State, plain: Any = rd.State.__init__, /, **attributes: Any) -> None:
    """The trainers have no hook inside a recovery."""
    global has_resumed
    has_resumed = False
    killer.begin(basics.rank(), basics.size())
    plain(state, **attributes)


def begin_step(step: int) -> None:
    global has_resumed
    if not has_resumed:
        killer.resume(step)
    has_resumed = True
    killer.enter("forward", step)


def with_transformers() -> torch.optim.Optimizer:
    from transformers import Trainer, TrainerCallback, TrainingArguments

    from roundel.transformers import Elastic

    class Phases(TrainerCallback):
        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            begin_step(state.global_step)

        def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
            killer.enter("update")

        def on_step_end(self, *_: Any, **__: Any) -> None:
            killer.enter("commit")

    arguments = TrainingArguments(
        "tuned",
        use_cpu=True,
        max_steps=killer.scenario.steps,
        per_device_train_batch_size=1,
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[Elastic(), Phases()])
    trainer.train()
    assert trainer.optimizer is not None
    return trainer.optimizer


def with_lightning() -> torch.optim.Optimizer:
    import lightning.pytorch as pl

    from roundel.lightning import ElasticStrategy

    class Tuned(pl.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: dict[str, torch.Tensor]) -> Any:
            begin_step(self.global_step)
            return self.model(**batch).loss

        def on_before_optimizer_step(self, *_: Any) -> None:
            killer.enter("update")

        def on_train_batch_end(self, *_: Any) -> None:
            killer.enter("commit")

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), 5e-5, fused=True)

    trainer = pl.Trainer(
        strategy=ElasticStrategy(),
        accelerator="cpu",
        devices=1,
        max_steps=killer.scenario.steps,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    data: Any = rows
    trainer.fit(Tuned(), torch.utils.data.DataLoader(data, shuffle=True))
    return trainer.optimizers[0]


model.register_forward_hook(lambda *_: killer.enter("backward"))
with mock.patch.object(rd.State, "__init__", make_state):
    optimizer = {"transformers": with_transformers, "lightning": with_lightning}[killer.scenario.layouts[0]]()
killer.finish(fingerprints(model, optimizer))
