"""What rd.State costs with a large transformer. Rank 0 prints "result" and a JSON object.

usage: time_commits.py plain|update|commit|sharded BYTES

BYTES is about the size of the weights and AdamW's moments together. The first three train with DDP: with no
state, with update() and with commit(). The last times commits of FSDP2 beside bare transfers.
"""

import contextlib
import json
import re
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import roundel.distributed as rd
from small_transformer import Transformer, parallelize, sequences
from steps import seconds_of

LAYERS, WARM_UP, TIMED = 6, 3, 9

form, state_bytes = sys.argv[1], int(sys.argv[2])


def build(layout: str) -> tuple[torch.nn.Module, torch.optim.Optimizer]:
    # A layer has 12 squares of weights, and each weight takes 12 bytes.
    width = 4 * max(round((state_bytes / (144 * LAYERS)) ** 0.5 / 4), 1)
    model = parallelize(Transformer(width, LAYERS), layout)
    return model, torch.optim.AdamW(model.parameters())


def compute_gradients(model: torch.nn.Module, step: int) -> None:
    model.zero_grad()
    model(sequences(1, step * 1000 + dist.get_rank())).backward()


def over_ranks(values: list[float], op: dist.ReduceOp.RedOpType) -> float:
    """The median over the steps, of the least or the most that a rank has for each."""
    tensor = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(tensor, op)
    return float(tensor.median())


def time_replicated() -> dict[str, float]:
    model, optimizer = build("ddp")
    state = None if form == "plain" else rd.State(model=model, optimizer=optimizer, step=0)
    steps, before, after = [], [], []
    for step in range(WARM_UP + TIMED):
        begun = time.perf_counter()
        compute_gradients(model, step)
        computed = time.perf_counter()
        with state.update() if state is not None and form == "update" else contextlib.nullcontext():
            entered = time.perf_counter()
            optimizer.step()
            if state is not None:
                state.step += 1
            changed = time.perf_counter()
        if state is not None and form == "commit":
            state.commit()
        ended = time.perf_counter()
        if step >= WARM_UP:
            steps.append(ended - begun)
            before.append(entered - computed)
            after.append(ended - changed)
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {
        "step": over_ranks(steps, dist.ReduceOp.MAX),
        # The rank that comes last waits for nobody. The other would wait for it in the next step anyway.
        "inside": over_ranks(before, dist.ReduceOp.MIN) + over_ranks(after, dist.ReduceOp.MIN),
        "with_waits": over_ranks([sum(pair) for pair in zip(before, after, strict=True)], dist.ReduceOp.MAX),
        "peak": over_ranks([int(peak) * 1024], dist.ReduceOp.MAX),
    }


def time_sharded() -> dict[str, float]:
    model, optimizer = build("fsdp2")
    state = rd.State(model=model, optimizer=optimizer)
    compute_gradients(model, 0)
    own_bytes = 3 * sum(each.nbytes for each in model.parameters()) // 2
    sent, received = torch.ones(own_bytes, dtype=torch.uint8), torch.empty(own_bytes, dtype=torch.uint8)
    peer = 1 - dist.get_rank()

    def transfer() -> None:
        for work in dist.batch_isend_irecv(
            [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, received, peer)]
        ):
            work.wait()

    commits, transfers = [], []
    for _ in range(WARM_UP + TIMED):
        optimizer.step()
        dist.barrier()
        commits.append(seconds_of(state.commit))
        dist.barrier()
        transfers.append(seconds_of(transfer))
    return {
        "commit": over_ranks(commits[WARM_UP:], dist.ReduceOp.MAX),
        "transfer": over_ranks(transfers[WARM_UP:], dist.ReduceOp.MAX),
        "shard": own_bytes,
    }


def main() -> None:
    result = time_sharded() if form == "sharded" else time_replicated()
    if dist.get_rank() == 0:
        print("result", json.dumps(result), flush=True)


if form == "plain":
    dist.init_process_group("roundel")
    main()
    dist.destroy_process_group()
else:
    rd.elastic(main)()
