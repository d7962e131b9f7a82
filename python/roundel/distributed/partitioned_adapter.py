"""Presents the attributes of an rd.State to the library's partitioned state."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from roundel import _native
from roundel.common import session, state_adapter
from roundel.common.objects import load_metadata
from roundel.distributed import dtensors, entries
from roundel.distributed.attributes import Attribute, collect_tensors, items_in
from roundel.distributed.entries import PER_RANK, Entry, Layout, Places
from roundel.torch import streams
from roundel.torch.tensors import TENSORS


def _signature(tensors: Sequence[Tensor]) -> object:
    """The library reads a GPU's tensors on the stream that was current when they were tracked."""
    gpu = (
        next((each.get_device() for each in tensors if each.is_cuda), None)
        if torch.cuda.is_initialized()
        else None
    )
    return entries.places_of(tensors), None if gpu is None else streams.current(gpu)


def _identity(tensor: Tensor) -> object:
    """Equal for tied weights."""
    return (TENSORS.identify(tensor) if tensor.numel() else None) or id(tensor)


class _Tensors:
    """The entries of one attribute. They serve for as long as its tensors stay where they are."""

    def __init__(
        self, attribute: Attribute, value: Any, signature: object, earlier: dict[str, Entry]
    ) -> None:
        self.entries: dict[str, Entry] = {}
        # For each tensor in the order of items_in(): its persistent id, or None.
        self.stand_ins: list[tuple[str, Any] | None] = []
        buffers = () if attribute.module is None else attribute.module.buffers()
        per_rank = {_identity(each) for each in buffers if not dtensors.is_dtensor(each)}
        tied: dict[object, Entry | None] = {}
        for path, tensor in items_in(value):
            if not isinstance(tensor, Tensor):
                continue
            identity = _identity(tensor)
            if identity not in tied:
                name = f"{attribute.name}/{'.'.join(map(str, path))}"
                while name in self.entries:
                    name += "'"
                is_per_rank, entry = attribute.is_per_rank or identity in per_rank, earlier.get(name)
                if entry is None or entry.layout.path != path or not entry.serves(tensor, is_per_rank):
                    entry = entries.take(name, path, tensor, is_per_rank)
                tied[identity] = entry
            if entry := tied[identity]:
                self.entries[entry.name] = entry
            self.stand_ins.append((entry.name, entry.way_back) if entry else None)
        # A copy must be made anew each time.
        self.signature = None if any(each.is_copy() for each in self.entries.values()) else signature
        self.has_per_rank = any(each.layout.kind == PER_RANK for each in self.entries.values())
        self.has_shards = any(each.layout.kind == entries.SHARDED for each in self.entries.values())
        self.layouts = [pickle.dumps(dict(self._layouts(is_own))) for is_own in (False, True)]

    def _layouts(self, is_per_rank: bool) -> Iterator[tuple[str, tuple[Any, ...]]]:
        for name, entry in self.entries.items():
            if (entry.layout.kind == PER_RANK) == is_per_rank:
                yield name, tuple(entry.layout)


class Commit(NamedTuple):
    """Its objects: the metadata that all ranks share, and this rank's own."""

    shared: bytes
    own: bytes

    def extras(self) -> dict[str, Any]:
        parts = (state_adapter.parts_of(metadata)[2:] for metadata in self if metadata)
        return {key: value for part in parts for extras in part for key, value in extras.items()}


def _refuse_missing(name: str, *_: object) -> NoReturn:
    raise ValueError(f"the saved state has the tensor {name!r}; use the class of state that saved it")


class PartitionedAdapter:
    def __init__(self) -> None:
        session.close_state()
        self.native = session.state = _native.State(session.for_operation(), _refuse_missing)
        self._tensors: dict[str, _Tensors] = {}
        # What the library has, by attribute and name. After a load, it is the saved entries.
        self._tracked: dict[str, dict[str, Entry]] = {}
        # It changes whenever the entries do.
        self.edition = 0

    def entries(self) -> Iterator[Entry]:
        return (entry for tensors in self._tensors.values() for entry in tensors.entries.values())

    def has_shards(self) -> bool:
        return any(tensors.has_shards for tensors in self._tensors.values())

    def forget_all(self) -> None:
        for name in list(self._tracked):
            self._replace(name, {})
        self.release()

    def release(self) -> None:
        """Lets go of the tensors, once the library has."""
        self._tensors, self._tracked = {}, {}

    def _replace(self, attribute: str, new: dict[str, Entry]) -> None:
        old = self._tracked.get(attribute, {})
        for name in old.keys() - new.keys():
            self.native.forget(name)
        for name, entry in new.items():
            if entry is not old.get(name) or entry.layout.on_gpu:  # Its stream may be another.
                entry.track(self.native)
        self._tracked[attribute] = new
        self.edition += 1

    def describe(self, attributes: Iterable[Attribute], extras: dict[str, Any]) -> bytes:
        """Gives the library the attributes that all ranks share. describe_own() must follow."""
        metadata = self._pack([each for each in attributes if not each.is_per_rank], extras, is_own=False)
        self.native.set_metadata(metadata)
        return metadata

    def describe_own(self, attributes: Iterable[Attribute], extras: dict[str, Any]) -> bytes:
        metadata = self._pack([each for each in attributes if each.is_per_rank], extras, is_own=True)
        self.native.set_per_rank_metadata(metadata)
        return metadata

    def track_buffers(self, attributes: Iterable[Attribute]) -> None:
        """A forward pass may have replaced some."""
        for attribute in attributes:
            if not attribute.is_per_rank and self._tensors[attribute.name].has_per_rank:
                self._track(attribute, attribute.read())

    def _pack(self, attributes: list[Attribute], extras: dict[str, Any], is_own: bool) -> bytes:
        parts: tuple[dict[str, bytes], ...] = ({}, {})
        for attribute in attributes:
            value = attribute.read()
            stand_ins = self._track(attribute, value)
            parts[attribute.is_holder][attribute.name] = _dump(attribute.name, value, stand_ins)
        layouts = {name: tensors.layouts[is_own] for name, tensors in self._tensors.items()}
        return state_adapter.pack(*parts, extras | {"tensors": layouts})

    def _track(self, attribute: Attribute, value: Any) -> dict[int, Any]:
        """Returns the persistent ids of its tensors, by their id()."""
        found: list[Tensor] = []
        collect_tensors([value], found)
        signature, known = _signature(found), self._tensors.get(attribute.name)
        if known is None or known.signature != signature:
            known = _Tensors(attribute, value, signature, self._tracked.get(attribute.name, {}))
            self._tensors[attribute.name] = known
            self._replace(attribute.name, known.entries)
        return dict(zip(map(id, found), known.stand_ins, strict=True))

    def load(self, commit: Commit, attributes: dict[str, Attribute]) -> None:
        """The second step of the library's sync. Afterwards the attributes are as that commit has them."""
        _check_names(commit, attributes)
        self._tensors = {}
        live = {
            name: {path: item for path, item in items_in(attribute.read()) if isinstance(item, Tensor)}
            for name, attribute in attributes.items()
        }
        tensors: list[Any] = [tensor for part in live.values() for tensor in part.values()]
        TENSORS.note_gpu_of(tensors)
        meshes = [each.device_mesh for each in reversed(tensors) if dtensors.is_dtensor(each)]
        places = Places({mesh.mesh_dim_names: mesh for mesh in meshes})
        layouts = [state_adapter.parts_of(metadata)[2]["tensors"] for metadata in commit]
        for key, attribute in attributes.items():
            saved = {
                name: Layout(*fields)
                for part in layouts
                if key in part
                for name, fields in pickle.loads(part[key]).items()
            }
            self._replace(
                key,
                {
                    name: places.add(name, layout, attribute, live[key].get(layout.path))
                    for name, layout in saved.items()
                },
            )
        TENSORS.make_room()
        self.native.load_tensors()
        places.finish()
        for metadata in commit:
            contents = state_adapter.unpack(metadata, _finder(places.tensors), TENSORS.loaders())
            for name, value in (contents.values | contents.tensor_holders).items():
                attributes[name].write(value)

    def take_over(self, metadata: bytes, own: bytes, attributes: dict[str, Attribute]) -> None:
        """Gives the attributes the values in another rank's metadata, whose tensors equal those here."""
        _check_names(
            Commit(metadata, b""), {n: each for n, each in attributes.items() if not each.is_per_rank}
        )
        for theirs, ours in zip(*(state_adapter.parts_of(each)[:2] for each in (metadata, own)), strict=True):
            for name in (name for name in theirs if theirs[name] != ours[name]):
                found: list[Tensor] = []
                collect_tensors([attributes[name].read()], found)
                pairs = zip(self._tensors[name].stand_ins, found, strict=True)
                tensors = {stand_in[0]: tensor for stand_in, tensor in pairs if stand_in}
                attributes[name].write(load_metadata(theirs[name], _finder(tensors), TENSORS.loaders()))


def _finder(tensors: dict[str, Tensor]) -> Callable[[tuple[str, Any]], Tensor]:
    return lambda stand_in: tensors[stand_in[0]]


def _dump(name: str, value: Any, stand_ins: dict[int, Any]) -> bytes:
    find = stand_ins.get
    return state_adapter.pickled(name, value, (lambda each: find(id(each))) if stand_ins else None)


def _check_names(commit: Commit, attributes: dict[str, Attribute]) -> None:
    def title(name: str, is_per_rank: bool, is_holder: bool) -> str:
        notes = ["per rank"] * is_per_rank + ["with a state_dict"] * is_holder
        return f"{name} ({', '.join(notes)})" if notes else name

    saved = {
        title(name, bool(is_per_rank), bool(is_holder))
        for is_per_rank, metadata in enumerate(commit)
        if metadata
        for is_holder, part in enumerate(state_adapter.parts_of(metadata)[:2])
        for name in part
    }
    live = {title(each.name, each.is_per_rank, each.is_holder) for each in attributes.values()}
    if saved != live:
        only_saved, only_live = (", ".join(sorted(each)) or "none" for each in (saved - live, live - saved))
        raise ValueError(
            f"the saved state has other attributes than this program's. Only saved: {only_saved}. Only in "
            f"the program: {only_live}. Give rd.State() the same in every job that resumes, or use another "
            "--checkpoint-dir"
        )
