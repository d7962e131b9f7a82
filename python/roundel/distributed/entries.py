"""The tensors of a state as entries of the library: taken from live ones, and found again for saved ones."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from roundel import _native
from roundel.distributed import dtensors
from roundel.distributed.attributes import Attribute, Path
from roundel.distributed.dtensors import Block, Cuts
from roundel.torch.tensors import TENSORS

REPLICATED, SHARDED, PER_RANK = "replicated", "sharded", "per rank"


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


class Entry:
    """It keeps the memory alive."""

    def __init__(self, name: str, layout: Layout, local: Tensor, block: Block) -> None:
        self.name, self.layout, self.block = name, layout, block
        if layout.kind == SHARDED:
            local = local.detach().reshape(block.shape).contiguous()
        parts = TENSORS.split(local)
        assert parts is not None
        self.dense, self.way_back = parts

    def track(self, state: _native.State) -> None:
        view = TENSORS.view(self.dense)
        if self.layout.kind == REPLICATED:
            state.track(self.name, view)
        elif self.layout.kind == PER_RANK:
            state.track_per_rank(self.name, view)
        else:
            element = self.dense.shape[
                len(self.block.shape) :
            ]  # Its bytes, for a type that the library lacks.
            whole, offset = (*self.layout.shape, *element), (*self.block.offset, *[0] * len(element))
            state.track_shard(self.name, view, whole, offset)


def _dtype_of(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def take(name: str, path: Path, tensor: Any, is_per_rank: bool) -> Entry | None:
    """None for a tensor that must be pickled whole, such as a sparse one."""
    local = dtensors.local_of(tensor)
    parts = TENSORS.split(local)
    is_dtensor = dtensors.is_dtensor(tensor)
    if parts is None:
        if is_dtensor:
            raise ValueError(
                f"the state's tensor {name!r} is a DTensor over a {type(local).__name__} on {local.device}; "
                "only plain tensors on the CPU or a GPU can be kept"
            )
        return None
    kind, axes = REPLICATED, parts[1]["axes"] if isinstance(parts[1], dict) else parts[1]
    names = cuts = None
    if is_per_rank:
        kind = PER_RANK
    elif is_dtensor and (any(dtensors.cuts_of(tensor, name)) or tensor.device_mesh.get_coordinate() is None):
        kind, axes = SHARDED, None
    if is_dtensor:
        names, cuts = tensor.device_mesh.mesh_dim_names, dtensors.cuts_of(tensor, name)
    kept = tensor if kind == SHARDED else local
    layout = Layout(path, kind, tuple(kept.shape), _dtype_of(tensor), local.is_cuda, axes, names, cuts)
    return Entry(name, layout, local, dtensors.block_of(kept, name))


class Places:
    """Finds a tensor for each saved entry: the program's own if that fits, and otherwise a new one."""

    def __init__(self, meshes: Mapping[tuple[str, ...] | None, Any]) -> None:
        """`meshes` are those of the live tensors, by the names of their dimensions."""
        self._meshes = meshes
        self._taken: set[int] = set()
        self.entries: list[Entry] = []
        self.tensors: dict[str, Tensor] = {}
        self._copies: list[Callable[[], None]] = []

    def add(self, name: str, layout: Layout, attribute: Attribute, live: Tensor | None) -> None:
        tensor = live if self._fits(name, layout, live) else self._make(name, layout, attribute)
        assert tensor is not None
        self.tensors[name] = tensor
        local = dtensors.local_of(tensor).detach()
        self._taken.add(local.data_ptr())
        block = dtensors.block_of(local if layout.kind == PER_RANK else tensor, name)
        is_cut = (
            layout.kind == REPLICATED and block.shape != layout.shape
        )  # It was saved before being sharded.
        source = local.reshape(block.shape)
        if is_cut or local.is_conj() or local.is_neg() or not _in_order(source, layout).is_contiguous():
            source = _empty(block.shape if layout.kind == SHARDED else layout.shape, layout, local.device)
            if local.numel():
                self._copies.append(lambda: TENSORS.assign(local, block.of(source) if is_cut else source))
        self.entries.append(Entry(name, layout, _in_order(source, layout), block))

    def finish(self) -> None:
        """Once the entries have been loaded."""
        for copy in self._copies:
            copy()

    def _fits(self, name: str, layout: Layout, live: Tensor | None) -> bool:
        if live is None or TENSORS.split(local := dtensors.local_of(live)) is None:
            return False
        shape = tuple((local if layout.kind == PER_RANK else live).shape)
        is_parameter = isinstance(live, torch.nn.Parameter)
        if (shape, _dtype_of(live)) == (layout.shape, layout.dtype):
            # Two entries may have been one tensor when the program began.
            return is_parameter or not local.numel() or local.data_ptr() not in self._taken
        if is_parameter:
            raise ValueError(
                f"the saved state has {name!r} as {layout.dtype}{list(layout.shape)}, but this worker has it "
                f"as {_dtype_of(live)}{list(shape)}; build the same model in every job that resumes, or use "
                "another --checkpoint-dir"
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
