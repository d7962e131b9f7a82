"""Stops all ranks after the same batch when any of them gets SIGTERM, so that they can save a checkpoint."""

from typing import TYPE_CHECKING, Any

import torch

import roundel.torch as hvd

if TYPE_CHECKING:
    from lightning.pytorch import Trainer


class SigtermVote:
    """Replaces Lightning's way, whose signal handler broadcasts amid whatever the rank is doing."""

    def __init__(self, trainer: "Trainer") -> None:
        self._trainer = trainer
        self._has_signal = False
        connector: Any = trainer._signal_connector
        loop: Any = trainer.fit_loop.epoch_loop
        connector._sigterm_notifier_fn, loop._broadcast_sigterm_tensor = self._note_signal, _do_nothing

    def hold(self) -> bool:
        """Whether any rank has got it. If so, Lightning raises SIGTERMException after the coming batch."""
        vote = torch.tensor(int(self._has_signal), device="cpu")
        if hvd.allreduce_(vote, name="whether a rank has got SIGTERM", op=hvd.Max):
            self._trainer._signal_connector.received_sigterm = True
        return bool(vote)

    def _note_signal(self, *_: object) -> None:
        self._has_signal = True
        if not self._trainer.training:
            self._trainer._signal_connector.received_sigterm = True


def _do_nothing() -> None:
    pass
