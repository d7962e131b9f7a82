"""One line on two hosts, under PyTorch's torchrun and under `roundel run`."""

import json
import sys

import pytest

from harness import Job

TRAIN = """
import json, os, sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(dist.get_rank())
for _ in range(20):
    inputs = torch.randn(8, 4)
    optimizer.zero_grad()
    (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
    optimizer.step()
names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE GROUP_RANK GROUP_WORLD_SIZE TORCHELASTIC_RUN_ID".split()
with open(f"{sys.argv[1]}.{dist.get_rank()}", "w") as file:
    json.dump([[os.environ[name] for name in names], model.module.weight.tolist()], file)
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    "line",
    [
        "--nnodes=2 --node_rank={rank} --master_addr=h1 --master_port=1234 --rdzv_id=7",
        pytest.param(
            "--nnodes=1:2 --rdzv_backend=c10d --rdzv_endpoint=h1 --rdzv_id=7", marks=pytest.mark.long
        ),
    ],
)
def test_ddp_ends_with_torchruns_weights(roundel, cluster, tmp_path, request, line):
    (tmp_path / "train.py").write_text(TRAIN)
    env = {"HOME": str(tmp_path), "ROUNDEL_PYTHON": sys.executable}
    lines = [
        (cluster.on_host(host, tmp_path), [*line.format(rank=rank).split(), "train.py"])
        for rank, host in enumerate(("h1", "h2"))
    ]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    theirs = [
        Job([*on, *torchrun, *words, "theirs"], env, tmp_path, tmp_path, None, {}) for on, words in lines
    ]
    for job in theirs:
        request.addfinalizer(job.kill)
    assert [job.wait(180).status for job in theirs] == [0, 0], theirs[0].output()
    ours = [roundel.start(*words, "ours", env=env, prefix=on) for on, words in lines]
    assert [job.wait(180).status for job in ours] == [0, 0], ours[0].output()
    for rank in range(2):
        expected, found = (json.loads((tmp_path / f"{who}.{rank}").read_text()) for who in ("theirs", "ours"))
        assert found == expected
