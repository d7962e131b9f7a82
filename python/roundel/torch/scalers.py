"""Makes every rank's GradScaler skip a step when one rank's gradients overflow."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from torch import Tensor
from torch.amp import GradScaler
from torch.optim import Optimizer


class Watcher(Protocol):
    def _share_overflows(self, checked: Optimizer, flags: list[Tensor]) -> None:
        """A scaler has just gone over the gradients of that optimizer, which may be any."""


_watchers: "weakref.WeakSet[Watcher]" = weakref.WeakSet()


def watch(watcher: Watcher) -> None:
    _patch()
    _watchers.add(watcher)


@functools.cache
def _patch() -> None:
    # The second is for fused optimizers, which unscale by themselves.
    for name in ("unscale_", "_check_inf_per_device"):
        setattr(GradScaler, name, _telling_watchers(getattr(GradScaler, name)))


def _telling_watchers(check: Callable[[GradScaler, Optimizer], Any]) -> Callable[..., Any]:
    @functools.wraps(check)
    def check_and_tell(self: GradScaler, optimizer: Optimizer) -> Any:
        result = check(self, optimizer)
        for watcher in list(_watchers) if self.is_enabled() else ():
            watcher._share_overflows(optimizer, list(self._found_inf_per_device(optimizer).values()))
        return result

    return check_and_tell
