"""Callbacks that set the learning rate."""

from collections.abc import Callable, MutableMapping
from typing import Any

from roundel.common import basics
from roundel.keras import versions
from roundel.keras.base_callback import Callback

# On the optimizer, since a program may make its callbacks anew after a failure.
_OWN_MOMENTUM = "_momentum_before_correction"


class LearningRateScheduleCallback(Callback):
    """From `start_epoch` up to `end_epoch`, the rate is initial_lr x multiplier(epoch).

    A number m stands for m ** (epoch - start_epoch). Without `staircase`, the epoch is fractional and the
    rate is set for each batch.
    """

    def __init__(
        self,
        initial_lr: float | None,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: float | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise ValueError("initial_lr is needed; pass the optimizer's learning rate")
        self.initial_lr = initial_lr
        self.multiplier = multiplier if callable(multiplier) else lambda e: multiplier ** (e - start_epoch)
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self.current_epoch = 0
        self._steps = steps_per_epoch or 1

    def on_train_begin(self, logs: Any = None) -> None:
        self._restore_momentum()  # A change of workers may have cut a batch short.
        if self.staircase:
            return
        # Anew for each fit, since the length often depends on the number of workers.
        steps, samples, batch_size = map(self.params.get, ("steps", "samples", "batch_size"))
        self._steps = self.steps_per_epoch or steps or (samples and batch_size and -(-samples // batch_size))
        if not self._steps:
            raise ValueError(
                f"the length of an epoch is unknown; pass steps_per_epoch to {type(self).__name__} or fit()"
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.current_epoch = epoch

    def on_batch_begin(self, batch: int, logs: Any = None) -> None:
        epoch = self.current_epoch
        if epoch < self.start_epoch or (self.end_epoch is not None and epoch >= self.end_epoch):
            return
        if self.staircase and batch != 0:
            return
        old = self._rate()
        new = self.initial_lr * self.multiplier(epoch if self.staircase else epoch + batch / self._steps)
        self.model.optimizer.learning_rate = new
        if self.momentum_correction and old not in (0, new):
            self._correct_momentum(new / old)

    def on_batch_end(self, batch: int, logs: Any = None) -> None:
        self._restore_momentum()

    def on_epoch_end(self, epoch: int, logs: MutableMapping[str, Any] | None = None) -> None:
        if logs is not None:
            logs["lr"] = self._rate()

    def _rate(self) -> float:
        rate = self.model.optimizer.learning_rate
        if not hasattr(rate, "assign"):
            raise ValueError(
                f"{type(self).__name__} sets the learning rate; give the optimizer a number and no schedule"
            )
        return float(versions.read([rate])[0])

    def _restore_momentum(self) -> None:
        optimizer = versions.inner_of(self.model.optimizer)
        if _OWN_MOMENTUM in vars(optimizer):
            optimizer.momentum = vars(optimizer).pop(_OWN_MOMENTUM)

    def _correct_momentum(self, factor: float) -> None:
        optimizer = versions.inner_of(self.model.optimizer)
        momentum = getattr(optimizer, "momentum", 0)
        if hasattr(momentum, "assign"):
            own = float(versions.read([momentum])[0])
            vars(optimizer).setdefault(_OWN_MOMENTUM, own)
            optimizer.momentum = own * factor
            return
        # A plain number is fixed in the traced step, so what it multiplies is scaled instead.
        velocities = getattr(optimizer, "momentums", None) or getattr(optimizer, "_momentums", ())
        for velocity in velocities if momentum else ():
            if velocity is not None:
                velocity.assign(velocity * factor)


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate batch by batch, from initial_lr / size to initial_lr."""

    def __init__(
        self,
        initial_lr: float | None,
        warmup_epochs: float = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        def multiplier(epoch: float) -> float:
            done = epoch + 1 / self._steps
            return (1 + done * (basics.size() - 1) / warmup_epochs) / basics.size()

        super().__init__(
            initial_lr, multiplier, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: MutableMapping[str, Any] | None = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.verbose and epoch + 1 == self.end_epoch:
            print(f"\nEpoch {epoch + 1}: the learning rate has warmed up to {self._rate():g}.")
