"""numpy_worker.py's training with DDP. With an argument, rank 1 is killed in torchrun's first attempt."""

import json
import os
import socket
import sys

import numpy as np
import torch
import torch.distributed as dist

dist.init_process_group("roundel")
rank, size = dist.get_rank(), dist.get_world_size()
inputs = np.random.default_rng(0).normal(size=(60, 4))
targets = inputs @ [1.0, -2.0, 3.0, 0.5] + np.cos(np.arange(60))
inputs, targets = torch.tensor(inputs[rank::size]), torch.tensor(targets[rank::size])
linear = torch.nn.Linear(4, 1, bias=False, dtype=torch.float64)
torch.nn.init.zeros_(linear.weight)
model = torch.nn.parallel.DistributedDataParallel(linear)
attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
for step in range(10):
    if sys.argv[1:] and (attempt, rank, step) == (0, 1, 5):
        os.abort()
    model.zero_grad()
    ((model(inputs)[:, 0] - targets).square().mean() / 2).backward()
    linear.weight.data -= 0.1 * linear.weight.grad
place = [int(os.environ[f"HOROVOD_{name}"]) for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")]
report = {
    "place": place,
    "host": socket.gethostname(),
    "weights": linear.weight[0].tolist(),
    "attempt": attempt,
}
os.write(1, f"{json.dumps(report)}\n".encode())
dist.destroy_process_group()
