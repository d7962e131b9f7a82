"""The callback. One cannot call train() again by itself, so importing this module wraps that method."""

import functools
from typing import Any

from accelerate import PartialState
from transformers import Trainer, TrainerCallback

from roundel.common import other_launchers
from roundel.trainers import early_group
from roundel.trainers.commits import checked_interval
from roundel.transformers.training import Training

_IS_IN_JOB = other_launchers.is_worker()
_IS_IMPORTED_LATE = bool(PartialState._shared_state)


class Elastic(TrainerCallback):
    """With it, train() goes on from the newest commit when workers are lost or added.

    `backend` is that of roundel.distributed.elastic.
    """

    def __init__(self, commit_every: int = 1, backend: str = "roundel") -> None:
        if _IS_IN_JOB and _IS_IMPORTED_LATE:
            raise RuntimeError(
                "roundel.transformers was imported after TrainingArguments had made a process group, where a "
                "worker that joins later would wait for ever; import it at the top of the program"
            )
        self._every = checked_interval(commit_every)
        self._options = {"backend": backend}
        self._is_in_charge = False

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        if not self._is_in_charge:
            raise RuntimeError(
                "this trainer has begun without Trainer.train(), so Elastic() could not recover from a loss; "
                "let its train() call super().train()"
            )


_plain_train = Trainer.train
_plain_init = PartialState.__init__


@functools.wraps(_plain_train)
def _train(trainer: Trainer, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
    def train(checkpoint: Any) -> Any:
        return _plain_train(trainer, checkpoint, *arguments, **keywords)

    elastic = next((each for each in trainer.callback_handler.callbacks if isinstance(each, Elastic)), None)
    if elastic is None:
        return train(resume_from_checkpoint)
    elastic._is_in_charge = True
    return Training(trainer, elastic._every).run(train, resume_from_checkpoint, elastic._options)


@functools.wraps(_plain_init)
def _init(state: PartialState, *arguments: Any, **keywords: Any) -> None:
    """Accelerate would make a group whose rendezvous needs all ranks. This one needs no other."""
    if not PartialState._shared_state:
        early_group.ensure()
    _plain_init(state, *arguments, **keywords)


Trainer.train = _train  # type: ignore[method-assign, assignment]
if _IS_IN_JOB:
    PartialState.__init__ = _init
