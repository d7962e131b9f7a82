"""Neither trainer has hooks for entering an epoch in the middle, so some of their methods are wrapped."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any


class Patches(contextlib.ExitStack):
    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Until the exit, `wrapper` takes the method's calls, with the method as its first argument."""
        if not hasattr(owner, name):
            raise RuntimeError(
                f"elastic training needs {type(owner).__name__}.{name}, which this version of its package "
                "lacks; install a version that Roundel's docs/trainers.md lists"
            )
        members = vars(owner)
        if name in members:
            self.callback(members.__setitem__, name, members[name])
        else:
            self.callback(members.pop, name)
        members[name] = functools.partial(wrapper, getattr(owner, name))


def attributes(owner: object, *names: str) -> dict[str, Any]:
    return {name: getattr(owner, name) for name in names if hasattr(owner, name)}


def set_attributes(owner: object, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(owner, name, value)
