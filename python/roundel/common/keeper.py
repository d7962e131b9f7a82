"""Lays a program's state out as the library keeps it: tensors, used where they lie, and an outline."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import cloudpickle

from roundel import _native
from roundel.common import session
from roundel.common.collectives import DTYPES, View
from roundel.common.objects import dump_outline, load_outline

# Checkpoints hold it. docs/elastic.md describes it.
_FORMAT = 1


class TensorAccess(Protocol):
    def split(self, value: Any) -> tuple[Any, Any] | None:
        """For a tensor that can be kept where it lies: a dense one over its memory, and how to get back from
        that.
        """

    def rebuild(self, dense: Any, way_back: Any) -> Any: ...

    def view(self, dense: Any) -> View: ...

    def make(self, shape: Sequence[int], dtype: int, on_gpu: bool) -> Any: ...

    def edition(self, dense: Any) -> int:
        """It changes when the tensor is written."""


@dataclass
class Contents:
    """By attribute."""

    values: dict[str, Any] = field(default_factory=dict)  # Pickled whole.
    tensor_holders: dict[str, Any] = field(default_factory=dict)  # Their tensors are kept apart.


class Keeper:
    """A call that gives Contents has overwritten their tensors. None means that nothing has changed."""

    def __init__(self, access: TensorAccess | None) -> None:
        self._access = access
        self._state: _native.State | None = None
        self._tracked: dict[str, tuple[Any, View]] = {}

    def step(self, contents: Contents, saves: bool) -> bool:
        """Votes. Returns whether workers are joining or leaving, in which case it has saved anyway."""
        self.outline(contents)
        return self._open().step(saves)

    def sync(self, contents: Contents) -> Contents | None:
        self.outline(contents)
        return self.fill(self._open().sync())

    def restore(self) -> Contents | None:
        if self._state is not None and self._state is not session.state:
            raise ValueError(
                "this state's commit is gone, because shutdown() was called or another state has been used "
                "since; keep everything in one state"
            )
        return self.fill(self._open().restore())

    def recover(self) -> Contents | None:
        return self.fill(self._open().recover())

    def sequence(self) -> int:
        return self._open().sequence()

    def editions(self) -> Mapping[str, tuple[int, int]]:
        """Of the tensors of the latest outline. Equal if none has been written or replaced."""
        access = self._access
        return (
            {name: (view[0], access.edition(dense)) for name, (dense, view) in self._tracked.items()}
            if access
            else {}
        )

    def outline(self, contents: Contents) -> bytes:
        state = self._open()
        tracked: dict[str, tuple[Any, View]] = {}
        holders = {
            key: self._outline_holder(key, holder, tracked) for key, holder in contents.tensor_holders.items()
        }
        values = {key: _pickled(key, value) for key, value in contents.values.items()}
        for name in self._tracked.keys() - tracked.keys():
            state.forget(name)
        for name, (_, view) in tracked.items():
            if name not in self._tracked or self._tracked[name][1] != view:
                state.track(name, view)
        self._tracked = tracked
        outline = pickle.dumps((_FORMAT, values, holders))
        state.set_outline(outline)
        return outline

    def fill(self, outline: bytes | None) -> Contents | None:
        if outline is None:
            return None
        version, *parts = pickle.loads(outline)
        if version != _FORMAT:
            raise ValueError(f"the saved state is in format {version}, from a later Roundel; update this one")
        values, holders = (
            {key: load_outline(data, self._find) for key, data in part.items()} for part in parts
        )
        return Contents(values, holders)

    def _outline_holder(self, key: str, holder: Any, tracked: dict[str, tuple[Any, View]]) -> bytes:
        access = self._access
        assert access is not None
        names: dict[tuple[int, tuple[int, ...], int], str] = {}

        def stand_in(value: Any) -> tuple[str, Any] | None:
            parts = access.split(value)
            if parts is None:
                return None
            dense, way_back = parts
            view = address, shape, dtype, _, _ = access.view(dense)
            # With its type in the name, a tensor that has changed shape is a new one. Tied weights are one.
            name = names.setdefault(
                (address, tuple(shape), dtype), f"{key}/{len(names)} {DTYPES[dtype]}{list(shape)}"
            )
            tracked[name] = (dense, view)
            return name, way_back

        return dump_outline(holder, stand_in)

    def _find(self, stand_in: tuple[str, Any]) -> Any:
        assert self._access is not None
        name, way_back = stand_in
        return self._access.rebuild(self._tracked[name][0], way_back)

    def _provide(self, name: str, shape: list[int], dtype: int, on_gpu: bool) -> View:
        if self._access is None:
            raise ValueError(f"the saved state has the tensor {name!r}; use the class of state that saved it")
        dense = self._access.make(shape, dtype, on_gpu)
        self._tracked[name] = (dense, self._access.view(dense))
        return self._tracked[name][1]

    def _open(self) -> _native.State:
        """The library has room for one state, which goes to whichever was used last."""
        if self._state is None or self._state is not session.state:
            context = session.for_operation()
            session.close_state()
            self._tracked = {}
            self._state = session.state = _native.State(context, self._provide)
        return self._state


def _pickled(key: str, value: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"the state's attribute {key!r} cannot be pickled ({error}); keep it outside the state"
        ) from error
