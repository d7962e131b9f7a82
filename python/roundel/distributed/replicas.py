"""Checks on tensors of which a commit keeps only one rank's: that they are equal, and stay as committed."""

import array
import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor

from roundel import _native
from roundel.common.objects import allgather_object
from roundel.distributed.entries import PER_RANK, REPLICATED, SHARDED, Entry
from roundel.torch.tensors import fingerprints

_PROBED_BYTES = 64


def _digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()[:8]


def require_equal(entries: Iterable[Entry], when: str) -> None:
    """Collective. Raises ValueError on all ranks if two have the same block with different contents."""
    shared = sorted((each for each in entries if each.layout.kind != PER_RANK), key=lambda each: each.name)
    sums = fingerprints([each.dense for each in shared])
    types = {each.name: f"{each.layout.dtype}{list(each.layout.shape)}" for each in shared}
    # The shards whose blocks are equal on two ranks differ with the placements, so those are compared apart.
    groups: dict[object, dict[tuple[str, object], int]] = {}
    for each, number in zip(shared, sums, strict=True):
        group = (each.layout.mesh_names, each.layout.cuts) if each.layout.kind == SHARDED else None
        groups.setdefault(group, {})[each.name, each.block and tuple(each.block)] = number
    summary = {b"": _digest(types)} | {_digest(list(part)): _digest(part) for part in groups.values()}
    seen: dict[bytes, bytes] = {}
    summaries = allgather_object(summary, "roundel.replicas")
    if all(seen.setdefault(key, value) == value for each in summaries for key, value in each.items()):
        return
    contents = {key: number for part in groups.values() for key, number in part.items()}
    first: dict[object, tuple[int, int]] = {}
    details = allgather_object((types, contents), "roundel.replicas")
    for rank, (its_types, its_contents) in enumerate(details):
        findings = [
            f"{name!r} is {details[0][0].get(name, 'missing')} on rank 0, but "
            f"{its_types.get(name, 'missing')} on rank {rank}"
            for name, _ in sorted(details[0][0].items() ^ its_types.items())
        ]
        for key, number in its_contents.items():
            if first.setdefault(key, (rank, number))[1] != number:
                findings.append(f"{key[0]!r} differs between ranks {first[key][0]} and {rank}")
        if findings:
            raise ValueError(
                f"the state's tensor {findings[0]} {when}, so a recovery would overwrite one with the other. "
                "Wrap the model in DistributedDataParallel or shard it, and seed all ranks equally to build "
                "it. If ranks are meant to differ, as pipeline stages are, put the attribute in rd.PerRank"
            )


class WriteDetector:
    """Notices writes to the replicated tensors while they are the commit, and keeps them alive meanwhile."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries = [each for each in entries if each.layout.kind == REPLICATED and each.dense.numel()]
        self._versioned = [each.dense for each in self._entries if not each.dense.is_inference()]
        self.addresses = {each.dense.data_ptr() for each in self._entries}
        # A write through `.data` changes no version, so a few bytes from the middle of each are compared too.
        self._host_probes = array.array("Q")
        self._gpu_probes: list[Tensor] = []
        for dense in (each.dense for each in self._entries):
            count = min(dense.nbytes, _PROBED_BYTES)
            first = (dense.nbytes - count) // 2
            if dense.is_cpu:
                self._host_probes.extend((dense.data_ptr() + first, count))
            else:
                self._gpu_probes.append(dense.view(-1).view(torch.uint8)[first : first + count])
        self._versions: list[int] = []
        self._samples: tuple[bytes, Tensor | None] = (b"", None)

    def _read(self) -> tuple[list[int], tuple[bytes, Tensor | None]]:
        on_gpu = torch.cat(self._gpu_probes) if self._gpu_probes else None
        return [each._version for each in self._versioned], (
            _native.peek(self._host_probes.tobytes()),
            on_gpu,
        )

    def reset(self) -> None:
        self._versions, self._samples = self._read()

    def has_seen_write(self, trusts_versions: bool) -> bool:
        versions, (on_host, on_gpu) = self._read()
        if (trusts_versions and versions != self._versions) or on_host != self._samples[0]:
            return True
        return (
            on_gpu is not None and self._samples[1] is not None and not torch.equal(on_gpu, self._samples[1])
        )
