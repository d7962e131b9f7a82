"""Makes every rank's GradScaler skip a step when one rank's gradients overflow."""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer


class Watcher(Protocol):
    param_groups: list[dict[str, Any]]

    def _before_scaler_step(self) -> None: ...

    def _after_scaler_step(self) -> None: ...

    def _share_overflows(self, flags: list[Tensor]) -> None:
        """A scaler has just gone over this optimizer's gradients."""


# In the same order on every rank.
_watchers: "weakref.WeakValueDictionary[int, Watcher]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def watch(watcher: Watcher) -> None:
    _patch()
    _watchers[next(_numbers)] = watcher


def _concerned(scaler: GradScaler, optimizer: Optimizer) -> list[Watcher]:
    """By their groups, since the scaler may be given a wrapper, such as Lookahead."""
    groups = set(map(id, optimizer.param_groups)) if scaler.is_enabled() else set()
    return [each for each in _watchers.values() if not groups.isdisjoint(map(id, each.param_groups))]


@functools.cache
def _patch() -> None:
    # The last is for fused optimizers, which unscale by themselves.
    for name, wrap in (("step", _stepping), ("unscale_", _checking), ("_check_inf_per_device", _checking)):
        setattr(GradScaler, name, wrap(getattr(GradScaler, name)))


def _stepping(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def step_and_tell(self: GradScaler, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        watchers = _concerned(self, optimizer)
        for watcher in watchers:
            watcher._before_scaler_step()
        try:
            return step(self, optimizer, *args, **kwargs)
        finally:
            for watcher in watchers:
                watcher._after_scaler_step()

    return step_and_tell


def _checking(check: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(check)
    def check_and_tell(self: GradScaler, optimizer: Optimizer) -> Any:
        result = check(self, optimizer)
        for watcher in _concerned(self, optimizer):
            watcher._share_overflows(list(self._found_inf_per_device(optimizer).values()))
        return result

    return check_and_tell
