"""Hugging Face's Trainer, with and without Elastic(). trainer_parts.py has the settings."""

from trainer_parts import MasterWeights, datasets, killer, kills, network, report, settings, signals
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.integrations import WandbCallback

from roundel.transformers import Elastic


class Moments(TrainerCallback):
    def on_train_begin(self, *_, **__):
        killer.at("recovery")

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop |= bool(signals) or (state.global_step, 1) == (
            settings.stop,
            settings.accumulate,
        )

    def on_substep_end(self, args, state, control, **_):
        control.should_training_stop |= state.global_step == settings.stop

    def on_epoch_end(self, *_, **__):
        killer.at("epoch")

    def on_save(self, *_, **__):
        killer.at("save")

    def on_train_end(self, *_, **__):
        killer.at("end")


class Tracker(WandbCallback):
    """The real one's on_train_begin() decides when it is set up."""

    def __init__(self):
        self._wandb, self._initialized, self.has_run = object(), False, False

    def setup(self, args, state, model, **_):
        self._initialized = True
        self.has_run |= state.is_world_process_zero

    def on_log(self, args, state, control, **_):
        assert self.has_run or not state.is_world_process_zero

    on_save = on_train_end = lambda *_, **__: None


def train(run):
    saving = {"save_steps": 2, "save_total_limit": 2, "load_best_model_at_end": True}
    arguments = TrainingArguments(
        run,
        use_cpu=True,
        bf16=bool(settings.bf16),
        num_train_epochs=settings.epochs,
        per_device_train_batch_size=settings.batch,
        per_device_eval_batch_size=1,
        gradient_accumulation_steps=settings.accumulate,
        learning_rate=1e-3,
        warmup_steps=2,
        logging_steps=3,
        eval_strategy="steps",
        eval_steps=2,
        eval_on_start=settings.model == "tiny",
        metric_for_best_model="loss",
        dataloader_num_workers=settings.loaders,
        dataloader_persistent_workers=settings.loaders > 0,
        dataloader_pin_memory=False,
        disable_tqdm=True,
        **(saving if settings.saves else {"save_strategy": "no"}),
    )
    stopping = EarlyStoppingCallback(settings.patience, early_stopping_threshold=1.0)
    callbacks = [
        stopping,
        Moments(),
        *([Tracker()] if settings.tracks else []),
        *([Elastic(settings.every, settings.backend)] if run == "elastic" else []),
    ]
    training, validation = datasets()
    model = network()
    optimizers = MasterWeights(model.parameters()) if settings.halves else None, None
    trainer = Trainer(
        model,
        arguments,
        train_dataset=training,
        eval_dataset=validation,
        callbacks=callbacks,
        optimizers=optimizers,
    )
    if settings.before:
        with arguments.main_process_first():
            trainer.evaluate()
        if run != "elastic":  # Or the plain Trainer would not use DDP.
            del trainer.model._is_accelerate_prepared
    with kills(run, lambda: trainer.state.global_step):
        result = trainer.train(settings.resume or None)
    names = "step", "epoch", "loss", "eval_loss", "train_loss", "grad_norm", "learning_rate", "total_flos"
    log = [{name: row[name] for name in names if name in row} for row in trainer.state.log_history]
    best = (trainer.state.best_model_checkpoint or "").removeprefix(run)
    waited, score = stopping.early_stopping_patience_counter, trainer.evaluate()["eval_loss"]
    report(run, trainer.model, steps=result.global_step, log=log, best=best, waited=waited, score=score)


for each in settings.runs.split(","):
    train(each)
