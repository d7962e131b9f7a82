"""The tensors of a state as entries of the library: taken from live ones, and found again for saved ones."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from roundel import _native
from roundel.distributed import dtensors
from roundel.distributed.attributes import Attribute, Path
from roundel.distributed.dtensors import Block, Cuts
from roundel.torch.tensors import TENSORS

REPLICATED, SHARDED, PER_RANK = "replicated", "sharded", "per rank"
_PLAIN = (Tensor, torch.nn.Parameter)
_USUAL_TYPES = frozenset((torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.int64))


class Layout(NamedTuple):
    """What a commit says of a tensor, as a plain tuple. Checkpoints hold it."""

    path: Path
    kind: str
    shape: tuple[int, ...]
    dtype: str
    on_gpu: bool
    axes: tuple[int, ...] | None  # The permutation from the entry to the tensor.
    # For a DTensor.
    mesh_names: tuple[str, ...] | None
    cuts: Cuts | None


def _place_of(local: Tensor) -> object:
    return local.data_ptr(), local.shape, local.stride(), local.dtype


def places_of(tensors: Sequence[Tensor]) -> list[object]:
    """Equal if the tensors lie where they did, since their entries keep an address from being used again."""
    locals_ = [each if type(each) in _PLAIN else dtensors.local_of(each) for each in tensors]
    try:
        return list(map(_place_of, locals_))
    except RuntimeError:  # A sparse one has no address.
        return [object()]


def _split(local: Tensor) -> tuple[Tensor, Any] | None:
    """Quicker for the usual tensor, of which a recovery has thousands."""
    is_usual = (
        type(local) in _PLAIN
        and local.dtype in _USUAL_TYPES
        and local.layout is torch.strided
        and (local.is_cpu or local.is_cuda)
        and local.is_contiguous()
        and not (local.is_neg() or local.is_nested)
    )
    return (local.detach(), None) if is_usual else TENSORS.split(local)


class Entry:
    """It keeps the memory alive."""

    __slots__ = ("_place", "_tensor", "block", "dense", "layout", "name", "way_back")

    def __init__(
        self, name: str, layout: Layout, parts: tuple[Tensor, Any] | None, block: Block | None
    ) -> None:
        """`block` is for a shard."""
        assert parts is not None
        self.name, self.layout, self.block = name, layout, block
        self.dense, self.way_back = parts
        self._tensor: Tensor | None = None
        self._place: object = None

    def bind(self, tensor: Tensor, local: Tensor) -> None:
        """Notes the tensor that it was made for, unless it is a copy of that."""
        if self.dense.data_ptr() == local.data_ptr() or not local.numel():
            self._tensor, self._place = tensor, _place_of(local)

    def is_copy(self) -> bool:
        return self._tensor is None

    def serves(self, tensor: Tensor, is_per_rank: bool) -> bool:
        return (
            self._tensor is tensor
            and (self.layout.kind == PER_RANK) == is_per_rank
            and self._place == _place_of(dtensors.local_of(tensor))
        )

    def track(self, state: _native.State) -> None:
        view = TENSORS.view(self.dense)
        if self.layout.kind == REPLICATED:
            state.track(self.name, view)
        elif self.block is None:
            state.track_per_rank(self.name, view)
        else:
            element = self.dense.shape[
                len(self.block.shape) :
            ]  # Its bytes, for a type that the library lacks.
            whole, offset = (*self.layout.shape, *element), (*self.block.offset, *[0] * len(element))
            state.track_shard(self.name, view, whole, offset)


@functools.cache
def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _layout_of(name: str, path: Path, tensor: Any, is_per_rank: bool, axes: tuple[int, ...] | None) -> Layout:
    kind, shape, names, cuts = PER_RANK if is_per_rank else REPLICATED, tensor.shape, None, None
    local = dtensors.local_of(tensor)
    if local is not tensor:
        names, cuts = tensor.device_mesh.mesh_dim_names, dtensors.cuts_of(tensor, name)
        if is_per_rank:
            shape = local.shape
        elif any(cuts) or tensor.device_mesh.get_coordinate() is None:
            kind, axes = SHARDED, None
    return Layout(path, kind, tuple(shape), _name_of(local.dtype), local.is_cuda, axes, names, cuts)


def take(name: str, path: Path, tensor: Tensor, is_per_rank: bool) -> Entry | None:
    """None for a tensor that must be pickled whole, such as a sparse one."""
    local = dtensors.local_of(tensor)
    parts = _split(local)
    if parts is None:
        if local is not tensor:
            raise ValueError(
                f"the state's tensor {name!r} is a DTensor over a {type(local).__name__} on {local.device}; "
                "only plain tensors on the CPU or a GPU can be kept"
            )
        return None
    axes = parts[1]["axes"] if isinstance(parts[1], dict) else parts[1]
    layout, block = _layout_of(name, path, tensor, is_per_rank, axes), None
    if layout.kind == SHARDED:
        block = dtensors.block_of(tensor, name)
        if axes or local.shape != block.shape:
            parts = _split(local.detach().reshape(block.shape).contiguous())
    entry = Entry(name, layout, parts, block)
    entry.bind(tensor, local)
    return entry


class Places:
    """Finds a tensor for each saved entry: the program's own if that fits, and otherwise a new one."""

    def __init__(self, meshes: Mapping[tuple[str, ...] | None, Any]) -> None:
        """`meshes` are those of the live tensors, by the names of their dimensions."""
        self._meshes = meshes
        self._taken: set[int] = set()
        self.tensors: dict[str, Tensor] = {}
        self._copies: list[tuple[Tensor, Tensor]] = []

    def add(self, name: str, layout: Layout, attribute: Attribute, live: Tensor | None) -> Entry:
        tensor = (
            live
            if live is not None and self._fits(name, layout, live)
            else self._make(name, layout, attribute)
        )
        local = dtensors.local_of(tensor)
        self._taken.add(local.data_ptr())
        self.tensors[name] = tensor
        entry = take(name, layout.path, tensor, layout.kind == PER_RANK)
        if entry is None or entry.layout != layout or entry.is_copy():
            entry = self._entry_as_saved(name, layout, tensor, local.detach())
        return entry

    def _entry_as_saved(self, name: str, layout: Layout, tensor: Tensor, local: Tensor) -> Entry:
        """For a tensor that has another order of axes now, or other placements, or none."""
        block = dtensors.block_of(local if layout.kind == PER_RANK else tensor, name)
        is_cut = layout.kind == REPLICATED and block.shape != layout.shape
        source = local.reshape(block.shape) if local.shape != block.shape else local
        if is_cut or local.is_conj() or local.is_neg() or not _in_order(source, layout).is_contiguous():
            source = _empty(block.shape if layout.kind == SHARDED else layout.shape, layout, local.device)
            if local.numel():
                self._copies.append((local, block.of(source) if is_cut else source))
        return Entry(
            name, layout, _split(_in_order(source, layout)), block if layout.kind == SHARDED else None
        )

    def finish(self) -> None:
        """Once the entries have been loaded."""
        for target, source in self._copies:
            TENSORS.assign(target, source)

    def _fits(self, name: str, layout: Layout, live: Tensor) -> bool:
        if _split(local := dtensors.local_of(live)) is None:
            return False
        shape = tuple((local if layout.kind == PER_RANK else live).shape)
        is_parameter = isinstance(live, torch.nn.Parameter)
        if (shape, _name_of(local.dtype)) == (layout.shape, layout.dtype):
            # Two entries may have been one tensor when the program began.
            return is_parameter or not local.numel() or local.data_ptr() not in self._taken
        if is_parameter:
            raise ValueError(
                f"the saved state has {name!r} as {layout.dtype}{list(layout.shape)}, but this worker has it "
                f"as {_name_of(local.dtype)}{list(shape)}; build the same model in every job that resumes, "
                "or use another --checkpoint-dir"
            )
        return False

    def _make(self, name: str, layout: Layout, attribute: Attribute) -> Tensor:
        device = TENSORS.device_for(layout.on_gpu)
        parameter: Any = attribute.parameter_for(layout.path)
        mesh, cuts, shape = self._meshes.get(layout.mesh_names), layout.cuts, layout.shape
        if parameter is not None:
            kept = dtensors.local_of(parameter) if layout.kind == PER_RANK else parameter
            if not dtensors.is_dtensor(parameter):
                cuts = None
            elif kept.shape == shape and layout.path[-1] != "step":
                mesh, cuts, shape = parameter.device_mesh, dtensors.cuts_of(parameter, name), parameter.shape
            elif cuts is not None:
                mesh = parameter.device_mesh
        if cuts is None:
            return _empty(shape, layout, device)
        if mesh is None or mesh.ndim != len(cuts) or (layout.kind == PER_RANK and parameter is None):
            raise ValueError(
                f"the saved state has the DTensor {name!r}, but this worker has no mesh for it; make that "
                "tensor before rd.State()"
            )
        return dtensors.empty(shape, getattr(torch, layout.dtype), mesh, cuts, device)


def _in_order(tensor: Tensor, layout: Layout) -> Tensor:
    """With its axes as the entry has them."""
    return tensor.permute(*map(layout.axes.index, range(tensor.dim()))) if layout.axes else tensor


def _empty(shape: tuple[int, ...], layout: Layout, device: Any) -> Tensor:
    dtype = getattr(torch, layout.dtype)
    if not layout.axes:
        return torch.empty(shape, dtype=dtype, device=device)
    lengths = [shape[layout.axes.index(axis)] for axis in range(len(shape))]
    return torch.empty(lengths, dtype=dtype, device=device).permute(layout.axes)
