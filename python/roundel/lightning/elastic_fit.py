"""One elastic fit(). It commits before a batch, when the last step's validation and saving are done.

A commit is Lightning's own checkpoint and what that lacks. Lightning restores all of it but the loops, whose
own way to restart would repeat or skip parts of an epoch.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

from roundel.common import basics
from roundel.lightning import data, logged_values
from roundel.lightning.outputs import Outputs
from roundel.trainers import modules
from roundel.trainers.batches import Batches
from roundel.trainers.commits import Commits
from roundel.trainers.patches import Patches, attributes, set_attributes

Method = Callable[..., Any]

# The large parts of a checkpoint. The rest may differ by rank.
_REPLICATED = ("state_dict", "current_model_state", "optimizer_states")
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

    def run(self, fit: Callable[[], None]) -> None:
        def attempt() -> None:
            self._rewind()
            self._trainer.strategy._reduce_reproducibly()
            with Patches() as patches:
                self._outputs = Outputs(self._trainer, self._commits, patches)
                self._patch(patches)
                fit()

        self._commits.run(self._trainer.lightning_module, attempt)

    def _rewind(self) -> None:
        trainer, loop, commits = self._trainer, self._loop, self._commits
        loops = loop, loop.epoch_loop, loop.epoch_loop.val_loop
        if self._has_begun:
            for bar in self._callbacks("ProgressBar"):
                bar.teardown(trainer, trainer.lightning_module, "fit")
            trainer.strategy._end_fit()
            trainer._signal_connector.teardown()
            loop.teardown()
            logged_values.clear(trainer)
            modules.forget_scaled_step(getattr(trainer.precision_plugin, "scaler", None))
        self._has_begun = self._has_stepped = trainer.training = True
        trainer.state.status = type(trainer.state.status).RUNNING
        trainer.strategy._package.utilities.rank_zero_only.rank = basics.rank()
        self._places.add((basics.rank(), basics.size()))
        loop._combined_loader = loop.epoch_loop.val_loop._combined_loader = None
        set_attributes(trainer, self._first_settings)
        loop.load_state_dict(commits.own["loops"] if commits.is_resuming else self._first_loops)
        for each in (*loops, loop.epoch_loop.automatic_optimization, loop.epoch_loop.manual_optimization):
            each.on_iteration_done()
        if commits.is_resuming:
            trainer.should_stop = commits.own["settings"]["should_stop"]

    def _patch(self, patches: Patches) -> None:
        trainer, loop = self._trainer, self._loop
        patches.wrap(trainer.strategy, "process_dataloader", self._track)
        patches.wrap(trainer.strategy, "backward", self._weighted_backward)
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

    def _unless_resuming(self, plain: Method) -> None:
        if not self._commits.is_resuming:
            plain()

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
        if checkpoint:  # A survivor's are the module's own, which its setup() may write.
            weights = checkpoint["state_dict"] = checkpoint["state_dict"].copy()
            weights.update({name: each.clone() for name, each in weights.items() if isinstance(each, Tensor)})
            vars(weights).update(attributes(commits.replicated["state_dict"], "_metadata"))

        def restore(plain: Method, *arguments: Any, **keywords: Any) -> None:
            for kind in ("ModelPruning", "StochasticWeightAveraging"):
                if self._callbacks(kind):
                    raise ValueError(
                        f"a recovery cannot repeat what {kind} does; use HorovodStrategy with it"
                    )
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

    def _run(self, plain: Method) -> None:
        """Lightning would leave out on_train_end() if the last commit has left nothing to do."""
        loop = self._loop
        loop.setup_data()
        if loop._combined_loader is not None and len(loop._combined_loader.flattened) != 1:
            raise ValueError(
                "ElasticStrategy keeps the position of one training DataLoader; combine the datasets"
            )
        if type(loop._data_fetcher).__name__ == "_DataLoaderIterDataFetcher":
            raise ValueError(
                "ElasticStrategy cannot count what dataloader_iter takes; let training_step take a batch"
            )
        if self._commits.is_resuming and loop.done:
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
        if loop.total_batch_idx != before:
            self._batches.take()
        if self._has_stepped:
            self._commits.count_step()

    def _note_step(self, optimizer: Any, *_: Any) -> None:
        self._has_stepped |= optimizer in self._trainer.optimizers

    def _end_epoch(self, plain: Method) -> None:
        self._batches.begin_epoch()
        plain()

    def _finish(self, plain: Method) -> None:
        if self._commits.is_resuming:
            self._resume()
        else:
            self._commit(has_finished=True)
        self._outputs.end()
        plain()

    def _commit(self, has_finished: bool) -> None:
        trainer = self._trainer
        if self._commits.is_first:  # The state checks that the ranks' tensors are equal.
            trainer.strategy._broadcast_buffers()
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        replicated = {name: checkpoint.pop(name) for name in _REPLICATED if name in checkpoint}
        own = {
            "loops": checkpoint.pop("loops")["fit_loop"],
            "checkpoint": {name: part for name, part in checkpoint.items() if name not in _CONSTANT},
            "has finished": has_finished,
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
        self._loop.epoch_loop.val_loop._seen_batches_per_dataloader.update(own["validated"])
        logged_values.load(trainer, own["logged"])
        self._commits.resume(trainer.lightning_module)
