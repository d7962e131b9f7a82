"""The strategy with which fit() survives the loss of workers."""

import dataclasses
import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from roundel.common.process_sets import ProcessSet
from roundel.distributed.communicator import Communicator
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
        if early_group.is_outside_job:  # As rank 0 it would begin a log of its own, or empty the job's.
            self._package.utilities.rank_zero_only.rank = max(self.global_rank, 1)

    def _reduce_reproducibly(self) -> None:
        """The sums of the job's own set follow the layout of the hosts, which a spare changes."""
        group = Communicator("Lightning", range(self.world_size), timedelta(days=10000))
        members = ProcessSet(group.ranks)
        members.process_set_id = group.native.id
        self._terms = dataclasses.replace(self._terms, process_set=members)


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
