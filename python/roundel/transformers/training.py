"""One elastic train(). It commits before a step, when the last one's evaluation and saving are done."""

import copy
import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from accelerate.optimizer import AcceleratedOptimizer
from accelerate.state import AcceleratorState, PartialState
from transformers.trainer_callback import EarlyStoppingCallback, ExportableState

from roundel.common import basics, training
from roundel.distributed import generators
from roundel.trainers import modules
from roundel.trainers.batches import Batches, seed_workers_apart
from roundel.trainers.commits import Commits
from roundel.trainers.patches import Patches, attributes, set_attributes
from roundel.transformers import data

Method = Callable[..., Any]

_COUNTERS = (
    "_total_loss_scalar",
    "_globalstep_last_logged",
    "_initial_global_step",
    "_initial_num_input_tokens_seen",
    "current_flos",
)


class Training:
    _batches: Batches

    def __init__(self, trainer: Any, commit_every: int) -> None:
        _refuse_unsupported(trainer)
        self._trainer = trainer
        self._commits = Commits(commit_every)
        self._epoch = 0
        self._start_time = time.time()
        self._is_finishing = False
        self._weights: list[float] = []  # Of the step's batches that are yet to be trained on.
        self._step_start = 0  # The batches that were taken before those.
        self._was_rank_0 = basics.rank() == 0

    def run(self, train: Method, checkpoint: Any, options: dict[str, Any]) -> Any:
        trainer, commits = self._trainer, self._commits

        def attempt() -> Any:
            _unprepare(trainer)
            if basics.rank() == 0 and not self._was_rank_0:
                _reset_integrations(trainer)
            self._was_rank_0 = basics.rank() == 0
            self._is_finishing, self._weights = False, []
            with Patches() as patches:
                self._patch(patches)
                return train(None if commits.is_resuming else checkpoint)

        return commits.run(trainer.model, attempt, **options)

    def _patch(self, patches: Patches) -> None:
        wrappers: dict[str, Method] = {
            "get_train_dataloader": self._train_loader,
            "get_eval_dataloader": self._evaluation_loader,
            "_init_training_state": self._position,
            "_evaluate": self._evaluate,
            "_run_epoch": self._run_epoch,
            "get_batch_samples": self._next_step,
            "_get_num_items_in_batch": self._count_labels,
            "training_step": self._train_on_batch,
            "compute_loss": self._weighted_loss,
            "_finalize_training": self._finish,
        }
        for name, wrapper in wrappers.items():
            patches.wrap(self._trainer, name, wrapper)
        for callback in self._trainer.callback_handler.callbacks:
            if type(callback).__module__.startswith("transformers."):
                patches.wrap(callback, "on_log", self._log)

    def _train_loader(self, plain: Method) -> Any:
        loader = plain()
        self._batches = data.track(loader, lambda: self._epoch, self._commits.first_size)
        return loader

    def _evaluation_loader(self, plain: Method, *arguments: Any, **keywords: Any) -> Any:
        loader = plain(*arguments, **keywords)
        seed_workers_apart(data.plain_loader(loader))
        return loader

    def _position(self, plain: Method, max_steps: int, steps: int, epochs: int, *rest: Any) -> Any:
        """Gives the epoch and the batch at which to begin. DDP has yet to broadcast rank 0's weights."""
        position = plain(max_steps, steps, epochs, *rest)
        if not self._commits.is_resuming:
            return position
        trainer, replicated, own = self._trainer, self._commits.replicated, self._commits.own
        trainer.model.load_state_dict(replicated["model"])
        saved = replicated["state"]
        trainer.state = copy.deepcopy(saved)
        trainer.state.init_training_references(trainer, max_steps, epochs, None)
        self._start_time = time.time() - own["seconds"]
        has_stopped = own["has stopped"] and self._commits.stop_holds
        if has_stopped or saved.global_step >= max_steps or own["epoch"] >= epochs:
            self._commits.report_nothing_left(saved.global_step)
            return epochs, 0
        return own["epoch"], own["batches"]["taken"]

    def _evaluate(self, plain: Method, *arguments: Any, **keywords: Any) -> Any:
        """Before the first epoch it is that of eval_on_start."""
        return {} if self._commits.is_resuming else plain(*arguments, **keywords)

    def _run_epoch(self, plain: Method, *, epoch: int, resume_from_checkpoint: Any, **keywords: Any) -> None:
        trainer = self._trainer
        self._epoch = epoch
        self._batches.begin_epoch()
        keywords["start_time"] = self._start_time
        with Patches() as patches:
            if self._commits.is_resuming:
                self._resume()
                # The Trainer then sets the generators again once its new iterator has drawn a seed.
                resume_from_checkpoint, committed = "the commit", generators.save()
                patches.wrap(trainer, "_load_rng_state", lambda *_: generators.restore(committed))
                patches.wrap(trainer, "get_resumed_dataloader", lambda _, loader, __: loader)
            else:
                skip = functools.partial(self._skip_to_checkpoint, resume_from_checkpoint)
                patches.wrap(trainer, "get_resumed_dataloader", skip)
            plain(epoch=epoch, resume_from_checkpoint=resume_from_checkpoint, **keywords)

    def _skip_to_checkpoint(self, checkpoint: str, _: Method, loader: Any, batches: int) -> Any:
        self._batches.begin_epoch(batches)
        self._trainer._load_rng_state(checkpoint)  # For the first commit.
        return loader

    def _next_step(self, plain: Method, batches: Iterator[Any], *arguments: Any) -> Any:
        if self._commits.is_due():
            self._commit()
        self._commits.count_step()
        self._weights, self._step_start = [], self._batches.taken

        def taken() -> Iterator[Any]:
            for batch in batches:
                self._weights.append(self._batches.weight())
                self._batches.take()
                yield batch

        return plain(taken(), *arguments)

    def _count_labels(self, plain: Method, batches: list[Any], device: Any) -> Any:
        """A rank with an empty share has a stand-in, whose labels must not count."""
        counted = list(batches)
        for number in (number for number, weight in enumerate(self._weights) if weight == 0):
            labels = (name for name in ("labels", "shift_labels") if name in batches[number])
            counted[number] = {name: torch.full_like(batches[number][name], -100) for name in labels}
        return plain(counted, device)

    def _train_on_batch(self, plain: Method, *arguments: Any, **keywords: Any) -> Any:
        loss = plain(*arguments, **keywords)
        del self._weights[0]
        return loss

    def _weighted_loss(self, plain: Method, *arguments: Any, **keywords: Any) -> Any:
        loss = plain(*arguments, **keywords)
        if not self._weights:  # An evaluation.
            return loss
        trainer, weight = self._trainer, self._weights[0]
        is_share_of_global_mean = (
            trainer.args.average_tokens_across_devices
            and keywords.get("num_items_in_batch") is not None
            and (trainer.model_accepts_loss_kwargs or trainer.compute_loss_func)
        )
        return loss if weight == 1 or (is_share_of_global_mean and weight) else loss * weight

    def _log(self, plain: Method, args: Any, state: Any, control: Any, **keywords: Any) -> None:
        write = functools.partial(plain, args, copy.copy(state), control, **keywords)
        if self._is_finishing:
            write()
        else:
            self._commits.defer(write)

    def _finish(self, plain: Method, trial: Any, samples: int, _: float) -> Any:
        self._is_finishing = True
        if self._commits.is_resuming:
            self._resume()
        else:
            self._commit_end()
        return plain(trial, samples, self._start_time)

    def _commit_end(self) -> None:
        """With the position at which a job with a higher limit, or one after a stop, goes on."""
        state, control, batches = self._trainer.state, self._trainer.control, self._batches
        has_stopped = control.should_training_stop and state.global_step < state.max_steps
        if has_stopped:
            training.leave_if_terminated()
        if self._weights:  # It came amid the accumulation of a step.
            batches.taken, self._weights = self._step_start, []
        if batches.taken == len(batches) or not control.should_training_stop:
            self._epoch += 1
            batches.begin_epoch()
        self._commit(has_stopped)

    def _commit(self, has_stopped: bool = False) -> None:
        trainer = self._trainer
        replicated = {
            "model": trainer.model.state_dict(),
            "optimizer": trainer.optimizer.state_dict(),
            "state": trainer.state,
        }
        own = {
            "epoch": self._epoch,
            "batches": self._batches.state_dict(),
            "has stopped": has_stopped,
            "has stopped early": has_stopped and _is_out_of_patience(trainer),
            "seconds": time.time() - self._start_time,
            "loss": trainer._tr_loss.item(),
            "counters": attributes(trainer, *_COUNTERS),
            "parts": {name: part.state_dict() for name, part in _parts(trainer).items()},
        }
        self._commits.commit(trainer.model, replicated, own)

    def _resume(self) -> None:
        trainer, own = self._trainer, self._commits.own
        modules.load_optimizer(trainer.optimizer, self._commits.replicated["optimizer"])
        for name, part in _parts(trainer).items():
            if name in own["parts"]:
                part.load_state_dict(own["parts"][name])
        set_attributes(trainer, own["counters"])
        trainer._tr_loss.fill_(own["loss"])
        self._batches.load_state_dict(own["batches"])
        self._commits.resume(trainer.model)


class _Exported:
    def __init__(self, callback: ExportableState) -> None:
        self._callback = callback

    def state_dict(self) -> Any:
        return self._callback.state().get("attributes", {})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_attributes(self._callback, state)


def _parts(trainer: Any) -> dict[Any, Any]:
    """All that has a small state dict."""
    parts: dict[Any, Any] = {"scheduler": trainer.lr_scheduler, "scaler": trainer.accelerator.scaler}
    for callback in trainer.callback_handler.callbacks:
        kind = type(callback).__qualname__
        name = kind, sum(each[0] == kind for each in parts)
        parts[name] = _Exported(callback) if isinstance(callback, ExportableState) else callback
    return {name: part for name, part in parts.items() if hasattr(part, "load_state_dict")}


def _is_out_of_patience(trainer: Any) -> bool:
    return any(
        each.early_stopping_patience_counter >= each.early_stopping_patience
        for each in trainer.callback_handler.callbacks
        if isinstance(each, EarlyStoppingCallback)
    )


def _reset_integrations(trainer: Any) -> None:
    """Those for Weights & Biases and the like set themselves up once, and begin a run only on rank 0."""
    for callback in trainer.callback_handler.callbacks:
        homes = (kind.__module__ for kind in type(callback).__mro__)
        if hasattr(callback, "_initialized") and any(
            each.startswith("transformers.integrations") for each in homes
        ):
            callback._initialized = False


def _unprepare(trainer: Any) -> None:
    """Leaves the trainer as its constructor would have at this rank and size."""
    for state in (PartialState._shared_state, AcceleratorState._shared_state):
        state.update(num_processes=basics.size(), process_index=basics.rank())
    trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    # An evaluate() before train() sets it, and Accelerate would then leave DDP out.
    vars(trainer.model).pop("_is_accelerate_prepared", None)
    trainer.model_wrapped = trainer.model
    if isinstance(trainer.optimizer, AcceleratedOptimizer):
        trainer.optimizer = trainer.optimizer.optimizer
    modules.forget_scaled_step(trainer.accelerator.scaler)
    vars(trainer).pop("_eval_dataloaders", None)
    if handle := vars(trainer).pop("neftune_hook_handle", None):
        handle.remove()


def _refuse_unsupported(trainer: Any) -> None:
    args = trainer.args
    for is_used, name in (
        (args.fsdp or trainer.is_fsdp_enabled, "fsdp"),
        (args.deepspeed or trainer.is_deepspeed_enabled, "deepspeed"),
        (args.parallelism_config is not None, "parallelism_config"),
        (getattr(trainer, "is_distributed_loading_by_transformers", False), "a distributed_config"),
        (args.auto_find_batch_size, "auto_find_batch_size"),
        (args.ignore_data_skip, "ignore_data_skip"),
    ):
        if is_used:
            raise ValueError(
                f"Elastic() cannot recover a Trainer with {name}; leave that out, or write the loop under "
                "@roundel.distributed.elastic, which also keeps sharded state"
            )
    basics.init()
    if args.world_size != basics.size():
        raise ValueError(
            f"the Trainer counts {args.world_size} workers, but the job has {basics.size()}; start it with "
            "`roundel run`, and with no GPU pass use_cpu=True to the TrainingArguments"
        )
