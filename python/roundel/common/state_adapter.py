"""Presents a program's state to the library: tensors, used in place, and pickled metadata for the rest."""

import copy
import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from roundel import _native
from roundel.common import session
from roundel.common.collectives import DTYPES, View
from roundel.common.objects import Loaders, dump_metadata, load_metadata

# Checkpoints hold it. docs/checkpoints.md describes it.
_FORMAT = 1


class TensorAccess(Protocol):
    types: tuple[type, ...]  # split() takes no others.

    def split(self, value: Any) -> tuple[Any, Any] | None:
        """For a tensor that can be kept where it lies: a dense one over its memory, and how to get back from
        that.
        """

    def rebuild(self, dense: Any, way_back: Any) -> Any: ...

    def view(self, dense: Any) -> View: ...

    def make(self, shape: Sequence[int], dtype: int, on_gpu: bool) -> Any: ...

    def version(self, dense: Any) -> int:
        """It changes when the tensor is written."""

    def identify(self, value: Any) -> Hashable:
        """Equal for values that split() and view() would treat alike; None if that is unclear."""
        return None

    def loaders(self) -> Loaders:
        """For tensors that have been pickled whole."""
        return {}

    def make_room(self) -> None:
        """Called before NCCL may allocate."""
        return

    def guard_copies(self) -> None:
        """Called when a commit has put copies on the tensors' streams. No other stream may overtake them."""
        return


class _Known(NamedTuple):
    """All that the metadata needs of a tensor. Holding it keeps its address from being used again."""

    tracked: tuple[Any, View]
    memory: tuple[int, tuple[int, ...], int]  # Address, shape and type.
    type_text: str
    way_back: Any


@dataclass
class Contents:
    """By attribute."""

    values: dict[str, Any] = field(default_factory=dict)  # Pickled whole.
    tensor_holders: dict[str, Any] = field(default_factory=dict)  # Their tensors are kept apart.

    def copy(self) -> "Contents":
        """A deep one."""
        result, memo = Contents(), dict[int, Any]()
        for source, target in ((self.values, result.values), (self.tensor_holders, result.tensor_holders)):
            for key, value in source.items():
                try:
                    target[key] = copy.deepcopy(value, memo)
                except (TypeError, RuntimeError) as error:
                    error.args = (f"the state's attribute {key!r} cannot be copied: {error}",)
                    raise
        return result


class StateAdapter:
    """A call that gives Contents has overwritten their tensors. None means that nothing has changed."""

    def __init__(self, access: TensorAccess | None) -> None:
        self._access = access
        self._state: _native.State | None = None
        self._tracked: dict[str, tuple[Any, View]] = {}
        self._known: dict[Hashable, _Known] = {}  # From the latest metadata, so that each commit is quick.

    def step(self, contents: Contents, saves: bool) -> bool:
        """Votes. Returns whether workers are joining or leaving, in which case it has saved anyway."""
        self._describe(contents, self._known)
        changes = self._open().step(saves)
        if self._access and (saves or changes):
            self._access.guard_copies()
        return changes

    def sync(self, contents: Contents) -> Contents | None:
        self.describe(contents)
        self._make_room()
        return self.fill(self._open().sync())

    def restore(self) -> Contents | None:
        if self._state is not None and self._state is not session.state:
            raise ValueError(
                "this state's commit is gone, because shutdown() was called or another state has been used "
                "since; keep everything in one state"
            )
        return self.fill(self._open().restore())

    def recover(self) -> Contents | None:
        self._make_room()
        return self.fill(self._open().recover())

    def sequence(self) -> int:
        return self._open().sequence()

    def needs_reset(self) -> bool:
        return self._open().needs_reset()

    def versions(self) -> Mapping[str, tuple[int, int]]:
        """Of the tensors of the latest metadata. Equal if none has been written or replaced."""
        access = self._access
        return (
            {name: (view[0], access.version(dense)) for name, (dense, view) in self._tracked.items()}
            if access
            else {}
        )

    def describe(self, contents: Contents) -> bytes:
        return self._describe(contents, {})

    def _describe(self, contents: Contents, known: Mapping[Hashable, _Known]) -> bytes:
        state = self._open()
        self._known = {}
        tracked: dict[str, tuple[Any, View]] = {}
        holders = {
            key: self._describe_holder(key, holder, tracked, known)
            for key, holder in contents.tensor_holders.items()
        }
        values = {key: pickled(key, value) for key, value in contents.values.items()}
        for name in self._tracked.keys() - tracked.keys():
            state.forget(name)
        for name, entry in tracked.items():
            earlier = self._tracked.get(name)
            if earlier is not entry and (earlier is None or earlier[1] != entry[1]):
                state.track(name, entry[1])
        self._tracked = tracked
        metadata = pack(values, holders)
        state.set_metadata(metadata)
        return metadata

    def fill(self, metadata: bytes | None) -> Contents | None:
        if metadata is None:
            return None
        return unpack(metadata, self._find, self._access.loaders() if self._access else None)

    def _describe_holder(
        self, key: str, holder: Any, tracked: dict[str, tuple[Any, View]], known: Mapping[Hashable, _Known]
    ) -> bytes:
        access = self._access
        assert access is not None
        names: dict[tuple[int, tuple[int, ...], int], str] = {}

        types, identify, seen = access.types, access.identify, self._known

        def stand_in(value: Any) -> tuple[str, Any] | None:
            if not isinstance(value, types):
                return None
            identity = identify(value)
            tensor = known.get(identity) or _learn(access, value)
            if tensor is None:
                return None
            if identity is not None:
                seen[identity] = tensor
            # With its type in the name, a tensor that has changed shape is a new one. Tied weights are one.
            name = names.setdefault(tensor.memory, f"{key}/{len(names)} {tensor.type_text}")
            tracked[name] = tensor.tracked
            return name, tensor.way_back

        return dump_metadata(holder, f"the state's attribute {key!r}", stand_in)

    def _make_room(self) -> None:
        if self._access:
            self._access.make_room()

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


def pack(values: dict[str, bytes], holders: dict[str, bytes], *extras: dict[str, Any]) -> bytes:
    return pickle.dumps((_FORMAT, values, holders, *extras))


def parts_of(metadata: bytes) -> list[dict[str, Any]]:
    """The arguments of pack()."""
    version, *parts = pickle.loads(metadata)
    if version != _FORMAT:
        raise ValueError(f"the saved state is in format {version}, from a later Roundel; update this one")
    return list(parts)


def unpack(metadata: bytes, find: Callable[[tuple[str, Any]], Any], loaders: Loaders | None) -> Contents:
    """`find` gives the tensor for an entry's name and its way back."""
    parts = parts_of(metadata)[:2]
    return Contents(
        *({key: load_metadata(data, find, loaders) for key, data in part.items()} for part in parts)
    )


def _learn(access: TensorAccess, value: Any) -> _Known | None:
    if (parts := access.split(value)) is None:
        return None
    dense, way_back = parts
    view = address, shape, dtype, _, _ = access.view(dense)
    return _Known((dense, view), (address, tuple(shape), dtype), f"{DTYPES[dtype]}{list(shape)}", way_back)


def pickled(key: str, value: Any, stand_in: Callable[[Any], Any] | None = None) -> bytes:
    try:
        return dump_metadata(value, f"the state's attribute {key!r}", stand_in)
    except (TypeError, pickle.PicklingError) as error:
        raise ValueError(
            f"the state's attribute {key!r} cannot be pickled ({error}); keep it outside the state"
        ) from error
