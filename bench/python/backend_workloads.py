"""What time_backend.py times on two ranks: calls of torch.distributed, and training steps."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

from steps import BATCH, LAYERS

RANKS = 2


class Communication(ABC):
    """Leaves its result in `output`. Tensors have float32 elements, and `size` is the larger one's bytes."""

    output: torch.Tensor

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.count = size // 4

    def prepare(self) -> None:
        self.output.fill_(math.nan)

    @abstractmethod
    def run(self, calls: int) -> None: ...

    @abstractmethod
    def expected(self, calls: int) -> torch.Tensor: ...

    def verify(self, calls: int) -> None:
        if not torch.equal(self.output, self.expected(calls)):
            sys.exit(f"{type(self).__name__} gave a wrong result on rank {self.rank}")


def _values(count: int) -> torch.Tensor:
    """Whole numbers, whose sums are exact. Their period is prime, so that a misplaced block shows."""
    return (torch.arange(count) % 251 + 1).float()


class AllReduce(Communication):
    """Each call after the first doubles the values, so the check covers every call."""

    _CALLS_BEFORE_OVERFLOW = 100

    def __init__(self, rank: int, size: int) -> None:
        super().__init__(rank, size)
        self.values = _values(self.count)
        self.output = torch.empty(self.count)

    def prepare(self) -> None:
        torch.mul(self.values, self.rank + 1, out=self.output)

    def run(self, calls: int) -> None:
        for call in range(1, calls + 1):
            dist.all_reduce(self.output)
            if call % self._CALLS_BEFORE_OVERFLOW == 0:
                self.output.mul_(2.0**-self._CALLS_BEFORE_OVERFLOW)

    def expected(self, calls: int) -> torch.Tensor:
        return self.values * (3 * 2.0 ** (calls % self._CALLS_BEFORE_OVERFLOW - 1))


class AllGather(Communication):
    def __init__(self, rank: int, size: int) -> None:
        super().__init__(rank, size)
        share = _values(math.ceil(self.count / RANKS))
        self.input = share * (rank + 1)
        self.gathered = torch.cat([share, share * 2])
        self.output = torch.empty_like(self.gathered)

    def run(self, calls: int) -> None:
        for _ in range(calls):
            dist.all_gather_single(self.output, self.input)

    def expected(self, calls: int) -> torch.Tensor:
        return self.gathered


class ReduceScatter(Communication):
    def __init__(self, rank: int, size: int) -> None:
        super().__init__(rank, size)
        values = _values(math.ceil(self.count / RANKS) * RANKS)
        self.input = values * (rank + 1)
        self.share = values.chunk(RANKS)[rank] * 3
        self.output = torch.empty_like(self.share)

    def run(self, calls: int) -> None:
        for _ in range(calls):
            dist.reduce_scatter_single(self.output, self.input)

    def expected(self, calls: int) -> torch.Tensor:
        return self.share


class RoundTrip(Communication):
    """Rank 1 sends back what it has received."""

    def __init__(self, rank: int, size: int) -> None:
        super().__init__(rank, size)
        self.message = _values(self.count)
        self.output = torch.empty(self.count)

    def run(self, calls: int) -> None:
        for _ in range(calls):
            if self.rank == 0:
                dist.send(self.message, 1)
                dist.recv(self.output, 1)
            else:
                dist.recv(self.output, 0)
                dist.send(self.output, 0)

    def expected(self, calls: int) -> torch.Tensor:
        return self.message


Wrapper = Callable[[torch.nn.Sequential], torch.nn.Module]


def with_fsdp2(model: torch.nn.Sequential) -> torch.nn.Module:
    # Here, since the import is slow and the other workloads do not need it.
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (RANKS,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def _whole(tensor: Any) -> torch.Tensor:
    """FSDP2's parameters and gradients are sharded DTensors."""
    whole: torch.Tensor = tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
    return whole


class Training:
    """A multilayer perceptron, and this rank's part of a batch."""

    def __init__(self, rank: int, width: int, wrap: Wrapper = lambda model: model) -> None:
        torch.manual_seed(0)
        blocks = (torch.nn.Sequential(torch.nn.Linear(width, width), torch.nn.GELU()) for _ in range(LAYERS))
        self.model = wrap(torch.nn.Sequential(*blocks))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.rank = rank
        self.batch = torch.randn(RANKS, BATCH, width)[rank]

    def step(self, batch: torch.Tensor) -> None:
        self.optimizer.zero_grad()
        torch.nn.functional.mse_loss(self.model(batch), batch).backward()
        self.optimizer.step()

    def run(self, steps: int) -> None:
        for _ in range(steps):
            self.step(self.batch)

    def verify(self, plain: "Training") -> None:
        """On a new batch, the gradients must be those that `plain` gets from both ranks' parts of it."""
        pairs = list(zip(self.model.parameters(), plain.model.parameters(), strict=True))
        for parameter, reference in pairs:
            reference.detach().copy_(_whole(parameter.detach()))
        batches = torch.randn(RANKS, *self.batch.shape, generator=torch.Generator().manual_seed(1))
        self.step(batches[self.rank])
        plain.step(batches.flatten(0, 1))
        for parameter, reference in pairs:
            expected = _whole(reference.grad)
            if not torch.dist(_whole(parameter.grad), expected) <= 1e-4 * expected.norm():
                sys.exit(f"a step gave wrong gradients on rank {self.rank}")


COMMUNICATIONS: dict[str, Callable[[int, int], Communication]] = {
    "all_reduce": AllReduce,
    "all_gather": AllGather,
    "reduce_scatter": ReduceScatter,
    "send_recv": RoundTrip,
}
WRAPPERS: dict[str, Wrapper] = {"ddp": torch.nn.parallel.DistributedDataParallel, "fsdp2": with_fsdp2}
