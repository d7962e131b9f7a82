"""Hugging Face's Trainer, with and without Elastic(). trainer_parts.py has the settings."""

from trainer_parts import datasets, killer, kills, network, report, settings
from transformers import EarlyStoppingCallback, Trainer, TrainerCallback, TrainingArguments

from roundel.transformers import Elastic


class Moments(TrainerCallback):
    def on_train_begin(self, *_, **__):
        killer.at("recovery")

    def on_epoch_end(self, *_, **__):
        killer.at("epoch")

    def on_save(self, *_, **__):
        killer.at("save")

    def on_train_end(self, *_, **__):
        killer.at("end")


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
        *([Elastic(settings.every, settings.backend)] if run == "elastic" else []),
    ]
    training, validation = datasets()
    trainer = Trainer(
        network(), arguments, train_dataset=training, eval_dataset=validation, callbacks=callbacks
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
