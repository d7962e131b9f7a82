"""Keeps steps that are lost and repeated, and a new rank 0, from showing in logs and checkpoints."""

import csv
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from roundel.trainers.commits import Commits
from roundel.trainers.patches import Patches, attributes, set_attributes

Method = Callable[..., Any]

# ModelCheckpoint does not load them from its own state dict.
_OF_SAVERS = (
    "dirpath",
    "_last_global_step_saved",
    "_last_checkpoint_saved",
    "_defer_save_until_validation",
    "current_score",
)


class Outputs:
    """Of one attempt at fit()."""

    def __init__(self, trainer: Any, commits: Commits, patches: Patches) -> None:
        self._trainer = trainer
        self._commits = commits
        self._patches = patches
        self._saved: dict[str, Any] = commits.own["outputs"] if commits.is_resuming else {}
        self._versions: list[Any] = self._saved.get("versions", [])
        # The checkpoints that there would be if no step had been lost. No other file is in the way of a name.
        self._files: set[str] = set(self._saved.get("files", ()))
        self._deferring = patches.enter_context(Patches())
        for logger, version in zip(trainer.loggers, self._versions, strict=False):
            _continue_log(logger, version, trainer.is_global_zero)

    def begin(self) -> None:
        """Called once the callbacks are set up, and before their states are loaded."""
        trainer = self._trainer
        if not self._saved:
            own = self._survey() if trainer.is_global_zero else None
            self._versions, self._files = trainer.strategy.broadcast(own)
        for saver, saved in zip(self._savers(), self._saved.get("savers", ()), strict=False):
            set_attributes(saver, saved)
        for saver in self._savers():
            self._patches.wrap(saver, "file_exists", lambda _, path, __: str(path) in self._files)
        self._patches.wrap(trainer.strategy, "save_checkpoint", self._save)
        self._deferring.wrap(trainer.strategy, "remove_checkpoint", self._remove)
        for logger in trainer.loggers:
            self._deferring.wrap(logger, "log_metrics", functools.partial(self._log, logger))

    def end(self) -> None:
        """No commit follows."""
        self._deferring.close()

    def state_dict(self) -> dict[str, Any]:
        savers = [attributes(saver, *_OF_SAVERS) for saver in self._savers()]
        return {"versions": self._versions, "files": self._files, "savers": savers}

    def _savers(self) -> list[Any]:
        return [each for each in self._trainer.checkpoint_callbacks if hasattr(each, "file_exists")]

    def _survey(self) -> tuple[list[Any], set[str]]:
        files = set()
        for saver in self._savers():
            folder = saver._fs._strip_protocol(saver.dirpath)
            files |= {
                os.path.join(saver.dirpath, os.path.relpath(each, folder)) for each in saver._fs.find(folder)
            }
        return [logger.version for logger in self._trainer.loggers], files

    def _save(self, plain: Method, checkpoint: Any, filepath: Any, **keywords: Any) -> None:
        self._files.add(str(filepath))
        plain(checkpoint, filepath, **keywords)

    def _remove(self, plain: Method, filepath: Any) -> None:
        self._files.discard(str(filepath))
        self._commits.defer(lambda: str(filepath) in self._files or plain(filepath))

    def _log(self, logger: Any, plain: Method, metrics: Any, step: int | None = None) -> None:
        self._commits.defer(functools.partial(plain, dict(metrics), step))
        self._commits.defer(logger.save)


def _continue_log(logger: Any, version: Any, writes: bool) -> None:
    """A logger would begin a new version, and a CSVLogger deletes the file of one that exists."""
    if getattr(logger, "_version", version) != version:
        logger._version, logger._experiment = version, None
    home = next((each for each in type(logger).__mro__ if each.__name__ == "CSVLogger"), None)
    if home is None or not writes:
        return
    kind = sys.modules[home.__module__].ExperimentWriter
    writer = type("Sparing", (kind,), {"_check_log_dir_exists": lambda _: None})(logger.log_dir)
    writer.__class__, logger._experiment = kind, writer
    if writer._fs.isfile(writer.metrics_file_path):
        with writer._fs.open(writer.metrics_file_path, "r", newline="") as file:
            writer.metrics_keys = next(csv.reader(file), [])
