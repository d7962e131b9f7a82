"""The strategy with which fit() survives the loss of workers."""

import functools
from collections.abc import Callable
from typing import Any

from roundel.lightning.elastic_fit import ElasticFit
from roundel.lightning.strategy import Strategy
from roundel.trainers import early_group
from roundel.trainers.commits import checked_interval


class ElasticStrategy(Strategy):
    """As HorovodStrategy, but fit() goes on from the newest commit when workers are lost or added."""

    strategy_name = "roundel_elastic"
    _public_name = "ElasticStrategy"

    def __init__(self, *args: Any, commit_every: int = 1, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._launcher: Any = _Launcher(checked_interval(commit_every))


class _Launcher:
    """Lightning lets it call the Trainer's entry points, and takes only what leaves it for a failure."""

    is_interactive_compatible = True

    def __init__(self, commit_every: int) -> None:
        self._commit_every = commit_every

    def launch(self, function: Callable[..., Any], *args: Any, trainer: Any, **kwargs: Any) -> Any:
        call = functools.partial(function, *args, **kwargs)
        if trainer.state.fn == "fit":
            return ElasticFit(trainer, self._commit_every).run(call)
        early_group.ensure()
        return call()

    def kill(self, signum: int) -> None:
        """It has started no process."""
