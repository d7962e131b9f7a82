"""Those of roundel.keras, but for the order of BestModelCheckpoint's parameters."""

from roundel.keras import callbacks
from roundel.keras.callbacks import BroadcastGlobalVariablesCallback as BroadcastGlobalVariablesCallback
from roundel.keras.callbacks import LearningRateScheduleCallback as LearningRateScheduleCallback
from roundel.keras.callbacks import LearningRateWarmupCallback as LearningRateWarmupCallback
from roundel.keras.callbacks import MetricAverageCallback as MetricAverageCallback


class BestModelCheckpoint(callbacks.BestModelCheckpoint):
    def __init__(
        self,
        monitor: str = "val_loss",
        verbose: int = 0,
        save_weights_only: bool = False,
        mode: str = "auto",
        save_freq: str | int = "epoch",
    ) -> None:
        super().__init__(monitor, verbose, mode, save_freq, save_weights_only=save_weights_only)
