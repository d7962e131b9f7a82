"""One elastic fit(). It commits before a batch, when the last step's validation and saving are done.

A commit is Lightning's own checkpoint and what that lacks. Lightning restores all of it but the loops, whose
own way to restart would repeat or skip parts of an epoch.
"""

import copy
import signal
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from roundel.common import basics, training
from roundel.lightning import data, logged_values
from roundel.lightning.outputs import Outputs
from roundel.trainers import modules
from roundel.trainers.batches import Batches
from roundel.trainers.commits import Commits
from roundel.trainers.patches import Patches, attributes, set_attributes

Method = Callable[..., Any]

# The large parts of a checkpoint. The rest may differ by rank.
_WEIGHTS = ("state_dict", "current_model_state")
_REPLICATED = (*_WEIGHTS, "optimizer_states")
_CONSTANT = ("hyper_parameters", "datamodule_hyper_parameters", "hparams_type", "datamodule_hparams_type")


class ElasticFit:
    _batches: Batches
    _outputs: Outputs

    def __init__(self, trainer: Any, commit_every: int) -> None:
        self._trainer = trainer
        self._loop = trainer.fit_loop
        self._commits = Commits(commit_every)
        self._first_loops = trainer.fit_loop.state_dict()
        self._first_settings = attributes(trainer, "accumulate_grad_batches", "should_stop")
        self._places = {(basics.rank(), basics.size())}
        self._has_begun = False
        self._has_stepped = True  # In the last batch, so that there are no gradients to keep.
        self._is_cut_short = False  # The last epoch, by a stop after which a new job goes on.

    def run(self, fit: Callable[[], None]) -> None:
        strategy = self._trainer.strategy

        def attempt() -> None:
            self._rewind()
            strategy._reduce_reproducibly()
            with Patches() as patches:
                self._outputs = Outputs(self._trainer, self._commits, patches)
                self._patch(patches)
                fit()

        def set_device() -> None:
            strategy.accelerator.setup_device(strategy.root_device)

        self._commits.run(self._trainer.lightning_module, attempt, set_device)

    def _rewind(self) -> None:
        trainer, loop, commits = self._trainer, self._loop, self._commits
        loops = loop, loop.epoch_loop, loop.epoch_loop.val_loop
        if self._has_begun:
            for bar in self._callbacks("ProgressBar"):
                bar.teardown(trainer, trainer.lightning_module, "fit")
            trainer.strategy._end_fit()
            loop.teardown()
            logged_values.clear(trainer)
            modules.forget_scaled_step(getattr(trainer.precision_plugin, "scaler", None))
        self._has_begun = self._has_stepped = trainer.training = True
        self._is_cut_short = False
        trainer.state.status = type(trainer.state.status).RUNNING
        trainer.strategy._package.utilities.rank_zero_only.rank = basics.rank()
        self._places.add((basics.rank(), basics.size()))
        loop._combined_loader = loop.epoch_loop.val_loop._combined_loader = None
        set_attributes(trainer, self._first_settings)
        loop.load_state_dict(commits.own["loops"] if commits.is_resuming else self._first_loops)
        for each in (*loops, loop.epoch_loop.automatic_optimization, loop.epoch_loop.manual_optimization):
            each.on_iteration_done()
        if commits.is_resuming and not commits.stop_holds:
            commits.own["settings"]["should_stop"] = False

    def _patch(self, patches: Patches) -> None:
        trainer, loop = self._trainer, self._loop
        patches.wrap(trainer.strategy, "process_dataloader", self._track)
        patches.wrap(trainer.strategy, "backward", self._weighted_backward)
        patches.wrap(trainer.strategy, "load_optimizer_state_dict", self._load_optimizers)
        patches.wrap(trainer._signal_connector, "register_signal_handlers", self._register_handlers_once)
        patches.wrap(trainer._signal_connector, "_register_signal", self._register_signal)
        patches.wrap(trainer._checkpoint_connector, "_restore_modules_and_callbacks", self._restorer())
        patches.wrap(trainer, "_run_sanity_check", self._unless_resuming)
        patches.wrap(loop, "run", self._run)
        patches.wrap(loop, "on_advance_start", self._begin_epoch)
        patches.wrap(loop, "on_advance_end", self._end_epoch)
        patches.wrap(loop, "on_run_end", self._finish)
        patches.wrap(loop.epoch_loop, "reset", self._unless_resuming)
        patches.wrap(loop.epoch_loop, "on_run_start", self._open_data)
        patches.wrap(loop.epoch_loop, "advance", self._advance)
        patches.enter_context(register_optimizer_step_post_hook(self._note_step))

    def _callbacks(self, kind: str) -> list[Any]:
        wanted = getattr(self._trainer.strategy._package.callbacks, kind)
        return [each for each in self._trainer.callbacks if isinstance(each, wanted)]

    def _averagers(self) -> list[Any]:
        """WeightAveraging leaves this out of its state dict."""
        return [each for each in self._trainer.callbacks if hasattr(each, "_latest_update_epoch")]

    def _unless_resuming(self, plain: Method) -> None:
        if not self._commits.is_resuming:
            plain()

    def _register_handlers_once(self, plain: Method) -> None:
        """It notes the handlers to put back after fit(). Those that the program sets later last till then."""
        if not self._trainer._signal_connector._original_handlers:
            plain()

    def _register_signal(self, plain: Method, number: int, handler: Any) -> None:
        """Lightning's handler would end all ranks, and with status 0. Here SIGTERM is one worker's loss."""
        if number == signal.SIGTERM:
            self._trainer._signal_connector._original_handlers.pop(number, None)
        else:
            plain(number, handler)

    def _track(self, plain: Method, loader: Any) -> Any:
        if not self._trainer.training:
            return data.for_validation(plain(loader), self._places)
        loader, self._batches = data.for_training(
            plain(loader), self._trainer, self._commits.first_size, self._places
        )
        return loader

    def _weighted_backward(self, plain: Method, loss: Tensor, *arguments: Any, **keywords: Any) -> Any:
        weight = self._batches.weight()
        return plain(loss if weight == 1 else loss * weight, *arguments, **keywords)

    def _restorer(self) -> Method:
        commits, connector = self._commits, self._trainer._checkpoint_connector
        checkpoint = {**commits.own["checkpoint"], **commits.replicated} if commits.is_resuming else {}
        # A survivor's tensors are live ones, which the setup and the loading of other parts may write.
        # Only the optimizers' are left alone by those, and are taken over as they are.
        checkpoint |= copy.deepcopy({name: checkpoint[name] for name in _WEIGHTS if name in checkpoint})

        def restore(plain: Method, *arguments: Any, **keywords: Any) -> None:
            for kind in ("ModelPruning", "StochasticWeightAveraging"):
                if self._callbacks(kind):
                    raise ValueError(
                        f"a recovery cannot repeat what {kind} does; use HorovodStrategy with it"
                    )
            commits.note_first_modes(self._trainer.lightning_module)
            self._outputs.begin()
            if checkpoint:
                connector._ckpt_path, connector._loaded_checkpoint = None, dict(checkpoint)
                checkpoint.clear()
                connector.restore_model()
                connector.restore_datamodule()
                connector.restore_callbacks()
            else:
                plain(*arguments, **keywords)

        return restore

    def _load_optimizers(self, plain: Method, checkpoint: dict[str, Any]) -> None:
        if not self._commits.is_resuming:
            plain(checkpoint)
            return
        for optimizer, saved in zip(self._trainer.optimizers, checkpoint["optimizer_states"], strict=True):
            modules.load_optimizer(optimizer, saved)

    def _run(self, plain: Method) -> None:
        """Lightning would leave out on_train_end() if the last commit has left nothing to do."""
        trainer, loop, commits = self._trainer, self._loop, self._commits
        loop.setup_data()
        if loop._combined_loader is not None and len(loop._combined_loader.flattened) != 1:
            raise ValueError(
                "ElasticStrategy keeps the position of one training DataLoader; combine the datasets"
            )
        if type(loop._data_fetcher).__name__ == "_DataLoaderIterDataFetcher":
            raise ValueError(
                "ElasticStrategy cannot count what dataloader_iter takes; let training_step take a batch"
            )
        if commits.is_resuming and commits.own["has finished"]:
            trainer.should_stop |= commits.own["settings"]["should_stop"]
        elif commits.is_resuming and commits.is_from_this_job:
            trainer.should_stop = False  # Until _resume(), so that the epoch gets its end.
        if commits.is_resuming and loop.done:
            commits.report_nothing_left(trainer.global_step)
            loop.reset()
            loop.on_run_start()
            loop.on_run_end()
        else:
            plain()

    def _begin_epoch(self, plain: Method) -> None:
        if self._commits.is_resuming and self._commits.own["has finished"]:  # And the limit has been raised.
            self._resume()
        if not self._commits.is_resuming:
            plain()
            return
        self._loop._restart_stage = "restarted_mid_epoch"
        plain()
        self._loop.reset_restart_stage()
        for bar in self._callbacks("ProgressBar"):
            bar.on_train_epoch_start(self._trainer, self._trainer.lightning_module)

    def _open_data(self, plain: Method, fetcher: Any) -> None:
        if not self._commits.is_resuming:
            plain(fetcher)
            return
        self._batches.load_state_dict(self._commits.own["batches"])
        iter(fetcher)
        self._loop._resuming_from_checkpoint = True  # Or it would make another iterator.
        plain(fetcher)
        self._loop._resuming_from_checkpoint = False
        self._resume()

    def _advance(self, plain: Method, fetcher: Any) -> None:
        loop = self._loop.epoch_loop
        if self._has_stepped and self._commits.is_due() and not loop.restarting:
            self._commit(has_finished=False)
        self._has_stepped, before = False, loop.total_batch_idx
        plain(fetcher)
        training.leave_if_terminated()  # Before a stop on this rank alone begins a validation.
        if loop.total_batch_idx != before:
            self._batches.take()
        if self._has_stepped:
            self._commits.count_step()

    def _note_step(self, optimizer: Any, *_: Any) -> None:
        self._has_stepped |= optimizer in self._trainer.optimizers

    def _end_epoch(self, plain: Method) -> None:
        """Lightning counts an epoch that a stop has cut short as done, so the last commit must be before."""
        loop = self._loop.epoch_loop
        self._is_cut_short = loop.done and not loop._is_training_done and not self._has_stopped_early()
        if self._is_cut_short and self._has_stepped:
            self._commit(has_finished=False)
        self._batches.begin_epoch()
        plain()

    def _has_stopped_early(self) -> bool:
        return any(
            each.stopped_epoch or getattr(each, "stopping_reason_message", None)
            for each in self._callbacks("EarlyStopping")
        )

    def _finish(self, plain: Method) -> None:
        if self._commits.is_resuming:
            self._resume()
        elif self._is_cut_short:
            training.leave_if_terminated()
            self._commits.flush()
        else:
            self._commit(has_finished=True)
        self._outputs.end()
        plain()

    def _commit(self, has_finished: bool) -> None:
        trainer = self._trainer
        training.leave_if_terminated()
        if self._commits.is_first:  # The state checks that the ranks' tensors are equal.
            trainer.strategy._broadcast_buffers()
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        replicated = {name: checkpoint.pop(name) for name in _REPLICATED if name in checkpoint}
        own = {
            "loops": checkpoint.pop("loops")["fit_loop"],
            "checkpoint": {name: part for name, part in checkpoint.items() if name not in _CONSTANT},
            "has finished": has_finished,
            "has stopped early": self._has_stopped_early(),
            "averaged": [attributes(each, "_latest_update_epoch") for each in self._averagers()],
            "batches": self._batches.state_dict(),
            "settings": attributes(trainer, *self._first_settings),
            "loop": attributes(self._loop, "_last_train_dl_reload_epoch", "_restarting"),
            "validated": dict(self._loop.epoch_loop.val_loop._seen_batches_per_dataloader),
            "logged": logged_values.save(trainer),
            "outputs": self._outputs.state_dict(),
        }
        self._commits.commit(trainer.lightning_module, replicated, own)

    def _resume(self) -> None:
        trainer, own = self._trainer, self._commits.own
        set_attributes(trainer, own["settings"])
        set_attributes(self._loop, own["loop"])
        for callback, saved in zip(self._averagers(), own["averaged"], strict=False):
            set_attributes(callback, saved)
        self._loop.epoch_loop.val_loop._seen_batches_per_dataloader.update(own["validated"])
        logged_values.load(trainer, own["logged"])
        self._commits.resume(trainer.lightning_module)
