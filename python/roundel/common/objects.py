"""Collectives on anything that cloudpickle can pickle."""

import ctypes
import io
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import cloudpickle

from roundel.common import session
from roundel.common.collectives import Collectives, View
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.common.shards import refuse_shard

__all__ = ["allgather_object", "broadcast_object"]

# By module and name: what to call in place of the function that a pickle names.
Loaders: TypeAlias = Mapping[tuple[str, str], Callable[..., Any]]


class _Bytes:
    def dense(self, tensor: bytearray) -> bytearray:
        return tensor

    def view(self, dense: bytearray) -> View:
        return (ctypes.addressof(ctypes.c_char.from_buffer(dense)) if dense else 0, (len(dense),), 0, -1, 0)

    def empty(self, like: bytearray, shape: Sequence[int], stream: int) -> bytearray:
        return bytearray(shape[0])

    def assign(self, target: bytearray, source: bytearray) -> None:
        target[:] = source


_bytes = Collectives(_Bytes())


def broadcast_object(
    obj: Any, root_rank: int = 0, name: str | None = None, process_set: ProcessSet = global_process_set
) -> Any:
    """Gives the root's object. The others' are not looked at."""

    def spread(data: bytearray) -> bytearray:
        return _bytes.broadcast(data, root_rank, name, process_set, in_place=True, blocks=True).result()

    is_root = session.for_operation().rank() == root_rank
    data = bytearray(dump_metadata(obj, name or "the object to broadcast") if is_root else b"")
    length = int.from_bytes(spread(bytearray(len(data).to_bytes(8, "little"))), "little")
    if length == 0:  # A newcomer that is alone.
        return obj
    data = spread(data if is_root else bytearray(length))
    return obj if is_root else pickle.loads(data)


def allgather_object(
    obj: Any, name: str | None = None, process_set: ProcessSet = global_process_set
) -> list[Any]:
    """Gives every rank's object, in the order of the ranks."""
    (data,) = _bytes.allgather([bytearray(cloudpickle.dumps(obj))], name, process_set, blocks=True).result()
    stream = io.BytesIO(data)
    objects = []
    while stream.tell() < len(data):
        objects.append(pickle.load(stream))
    # A newcomer that is alone stands in for all, since programs look their own object up by rank.
    return objects * (process_set.size() or 1) if len(objects) == 1 else objects


def dump_metadata(obj: Any, name: str, stand_in: Callable[[Any], Any] | None = None) -> bytes:
    """Pickles `obj` for all ranks. Where `stand_in` gives something else than None for a part, just that."""
    stream = io.BytesIO()
    _MetadataPickler(stream, name, stand_in).dump(obj)
    return stream.getvalue()


def load_metadata(metadata: bytes, find: Callable[[Any], Any], loaders: Loaders | None = None) -> Any:
    """The reverse: `find` gives the part for a stand-in."""
    return _MetadataUnpickler(metadata, find, loaders or {}).load()


class _MetadataPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, name: str, stand_in: Callable[[Any], Any] | None) -> None:
        if stand_in is not None:
            # It is called for every object, so no method goes in between.
            self.persistent_id = stand_in
        self._name = name
        super().__init__(stream)

    def reducer_override(self, obj: Any) -> Any:
        refuse_shard(obj, self._name)
        return super().reducer_override(obj)


class _MetadataUnpickler(pickle.Unpickler):
    def __init__(self, metadata: bytes, find: Callable[[Any], Any], loaders: Loaders) -> None:
        super().__init__(io.BytesIO(metadata))
        self._find = find
        self._loaders = loaders

    def find_class(self, module: str, name: str) -> Any:
        return self._loaders.get((module, name)) or super().find_class(module, name)

    def persistent_load(self, pid: Any) -> Any:
        return self._find(pid)
