"""Times PyTorch on GPUs: a step beside DistributedDataParallel's, and a commit beside a copy on the device.

scripts/gpu-check runs it. Times are the medians of interleaved rounds, each that of the slowest rank.
"""

import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import roundel.torch as hvd


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    tokens: int = 128
    batch: int = 8


def transformer(shape: Shape, device: torch.device) -> nn.Module:
    torch.manual_seed(0)
    heads = max(shape.width // 64, 1)
    return nn.Sequential(
        *(
            nn.TransformerEncoderLayer(
                shape.width, heads, 4 * shape.width, 0.0, batch_first=True, device=device
            )
            for _ in range(shape.layers)
        )
    )


def race(rounds: int, calls: int, device: torch.device, *rivals: Callable[[], object]) -> list[float]:
    """Seconds for each call, until the GPU is done. The first round is not counted."""
    times = torch.zeros(rounds + 1, len(rivals), dtype=torch.float64)
    for number in range(rounds + 1):
        for index, rival in sorted(enumerate(rivals), reverse=number % 2 == 1):
            hvd.barrier()
            began = time.perf_counter()
            for _ in range(calls):
                rival()
            torch.cuda.synchronize(device)
            times[number, index] = (time.perf_counter() - began) / calls
    return [statistics.median(each) for each in hvd.allreduce(times, op=hvd.Max)[1:].t().tolist()]


def figures(own: float, peer: str, peers: float, target: float) -> dict[str, object]:
    ratio = own / peers
    return {
        "ms": own * 1e3,
        f"{peer}_ms": peers * 1e3,
        "ratio": ratio,
        "target": target,
        "met": ratio <= target,
    }


def step_beside_ddp(shape: Shape, device: torch.device, rounds: int, steps: int) -> dict[str, object]:
    """torch.distributed must be initialised. The two never overlap: each round ends with an idle GPU."""
    ours = transformer(shape, device)
    theirs = nn.parallel.DistributedDataParallel(copy.deepcopy(ours), [device])
    torch.manual_seed(hvd.rank())
    inputs, targets = torch.randn(2, shape.batch, shape.tokens, shape.width, device=device)

    def stepper(model: nn.Module, optimizer: torch.optim.Optimizer) -> Callable[[], None]:
        def step() -> None:
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()

        return step

    def sgd(model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

    def weights(model: nn.Module) -> Tensor:
        return nn.utils.parameters_to_vector(model.parameters()).detach()

    start = weights(ours)
    own, peers = race(
        rounds,
        steps,
        device,
        stepper(ours, hvd.DistributedOptimizer(sgd(ours))),
        stepper(theirs, sgd(theirs)),
    )
    apart = float((weights(ours) - weights(theirs)).norm() / (weights(theirs) - start).norm())
    if not apart < 0.05:
        raise RuntimeError(f"the weights differ from DDP's by {apart:.1%} of the way that they have come")
    return {"parameters": len(start), **figures(own, "ddp", peers, 1.02)}


def commit_beside_copy(shape: Shape, device: torch.device, rounds: int) -> dict[str, object]:
    """Of a model and its Adam. From an idle GPU, a commit includes time in Python that a step would hide."""
    model = transformer(shape, device)
    optimizer = torch.optim.Adam(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    size = 3 * sum(parameter.nbytes for parameter in model.parameters())
    source, target = torch.empty(2, size, dtype=torch.uint8, device=device)
    state = hvd.elastic.TorchState(model, optimizer)
    with torch.cuda.device(device):
        torch.cuda.empty_cache()
    own, peers = race(rounds, 1, device, state.commit, lambda: target.copy_(source))
    (in_a_row,) = race(rounds, 10, device, state.commit)

    last = list(model.parameters())[-1].detach()
    kept = last.clone()
    last.add_(1)
    state.restore()
    if not torch.equal(last, kept):
        raise RuntimeError("a restore has not brought the commit back")
    return {"bytes": size, **figures(own, "copy", peers, 1.3), "ms_in_a_row": in_a_row * 1e3}
