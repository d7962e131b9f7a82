"""Fixed groups of gradients, each reduced as one tensor. None is fused, so a run repeats bit for bit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from roundel.common.basics import Average, Sum
from roundel.common.collectives import Pending
from roundel.common.process_sets import ProcessSet, global_process_set
from roundel.torch.compression import Compression
from roundel.torch.gradient_changes import GradientWatch
from roundel.torch.gradient_copies import CpuCopies, GpuCopies
from roundel.torch.tensors import SharedBuffer, step_collectives

_BUCKET_BYTES = 25 << 20
# Each gradient begins on a cache line, as one of its own would.
_ALIGNMENT = 64
_ELEMENTWISE = (Compression.none, Compression.fp16, Compression.bf16)


@dataclass(frozen=True)
class Terms:
    """How gradients are reduced."""

    op: int = Average
    predivide: float = 1.0
    compression: Any = Compression.none
    process_set: ProcessSet = global_process_set
    groups: int | Sequence[Sequence[Tensor]] | None = None
    sparse_as_dense: bool = False

    def start(self, tensor: Tensor, name: str) -> Pending[None]:
        """An allreduce in place."""
        sent, ctx = self.compression.compress(tensor)
        pending = step_collectives.allreduce(
            [sent],
            name,
            self.op,
            1 / self.predivide,
            self.predivide,
            self.process_set,
            in_place=True,
            blocks=False,
            alone=True,
        )

        def conclude(outputs: list[Tensor]) -> None:
            result = self.compression.decompress(outputs[0], ctx)
            if result is not tensor:
                tensor.copy_(result)

        return pending.then(conclude)


class Bucket:
    """Starts its allreduce when it has been given each of its parameters. A `.grad` is never in flight
    itself.
    """

    def __init__(self, parameters: Sequence[Tensor], name: str, terms: Terms) -> None:
        self.parameters = parameters
        self._name = name
        self._terms = terms
        like, dtype = parameters[0], gradient_type(parameters[0])
        unit = _ALIGNMENT // dtype.itemsize
        firsts = [0]
        for parameter in parameters:
            firsts.append(firsts[-1] + -(-parameter.numel() // unit) * unit)
        self._copies: CpuCopies | GpuCopies
        if like.is_cpu:
            self._copies = CpuCopies()
            part = SharedBuffer(firsts[-1], dtype).part
        else:
            # Dividing on the way in saves the library a pass over the bucket.
            divides = terms.op == Average and terms.predivide == 1 and terms.compression in _ELEMENTWISE
            self._terms = replace(terms, op=Sum) if divides else terms
            self._copies = GpuCopies(like.device, 1 / (terms.process_set.size() or 1) if divides else 1)
            whole = torch.zeros(firsts[-1], dtype=dtype, device=like.device)
            part = lambda first, count: whole.narrow(0, first, count)  # noqa: E731
        self._slots = {
            id(parameter): part(first, parameter.numel()).as_strided(
                parameter.shape, torch.empty_like(parameter, device="meta").stride()
            )
            for parameter, first in zip(parameters, firsts, strict=False)
        }
        self._whole = part(0, firsts[-1]) if terms.compression in _ELEMENTWISE else self._slots[id(like)]
        self._given: dict[int, GradientWatch] = {}
        self._pending: Pending[None] | None = None

    def give(self, parameter: Tensor) -> None:
        key = id(parameter)
        if key in self._given:
            return
        self.wait()
        slot, gradient = self._slots[key], parameter.grad
        if gradient is not None and gradient.is_sparse:
            gradient = gradient if self._terms.sparse_as_dense else None
        elif gradient is not None and gradient.is_set_to(slot):
            parameter.grad = gradient = gradient.detach().clone()
        watch = self._given[key] = GradientWatch(parameter)
        self._copies.add(slot, gradient, watch)
        if len(self._given) == len(self.parameters):
            self._copies.finish()
            self._pending = self._terms.start(self._whole, self._name)

    def give_all(self) -> None:
        for parameter in self.parameters:
            self.give(parameter)

    def is_outdated(self) -> bool:
        """Whether a gradient has been changed since it was given."""
        return any(watch.has_changed() for watch in self._given.values())

    def wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def empty(self) -> None:
        self._given.clear()
        self._copies.clear()

    def result(self, parameter: Tensor) -> Tensor:
        """Valid until the next backward pass."""
        return self._slots[id(parameter)].detach()


def make_buckets(
    parameters: Sequence[Tensor], names: Mapping[int, str], title: str, terms: Terms
) -> list[Bucket]:
    """They depend on nothing but the parameters' order, sizes and types, so every rank makes the same."""
    group_of = _group_numbers(parameters, terms)
    filling: dict[object, tuple[list[Tensor], int]] = {}
    contents: list[list[Tensor]] = []
    # Backward reaches the last layers first.
    for parameter in reversed(parameters):
        kind = (gradient_type(parameter), parameter.device, group_of.get(id(parameter)))
        members, size = filling.get(kind, ([], 0))
        size += parameter.numel() * parameter.element_size()
        if not members or (size > _BUCKET_BYTES and not group_of):
            members, size = [], parameter.numel() * parameter.element_size()
            contents.append(members)
        members.append(parameter)
        filling[kind] = (members, size)
    return [
        Bucket(members, f"{title}, bucket {index}: {names.get(id(members[0]), 'gradients')[:200]}", terms)
        for index, members in enumerate(contents)
    ]


def gradient_type(parameter: Tensor) -> torch.dtype:
    return getattr(parameter, "grad_dtype", None) or parameter.dtype


def _group_numbers(parameters: Sequence[Tensor], terms: Terms) -> dict[int, int]:
    """Empty if the buckets go by size."""
    alone = {id(parameter): -1 - index for index, parameter in enumerate(parameters)}
    if terms.compression not in _ELEMENTWISE:
        return alone
    if isinstance(terms.groups, int):
        size, larger = divmod(len(parameters), terms.groups)
        numbers = [
            number
            for number in range(min(terms.groups, len(parameters)))
            for _ in range(size + (number < larger))
        ]
        return dict(zip(alone, numbers, strict=True))
    if terms.groups is None:
        return {}
    return alone | {id(parameter): number for number, group in enumerate(terms.groups) for parameter in group}
