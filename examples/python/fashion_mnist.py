"""Fashion-MNIST, by Zalando Research, from Debian's dataset-fashion-mnist; and a small network for it."""

import gzip
import os
from pathlib import Path

import torch
from torch.utils.data import TensorDataset

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _read(name: str, head: int) -> torch.Tensor:
    if not (FOLDER / name).exists():
        raise SystemExit(
            f"{FOLDER / name} is missing; install dataset-fashion-mnist, or set FASHION_MNIST to its folder"
        )
    return torch.frombuffer(
        bytearray(gzip.decompress((FOLDER / name).read_bytes())), dtype=torch.uint8, offset=head
    )


def load(part: str) -> TensorDataset:
    """`part` is "train" or "t10k"."""
    images = _read(f"{part}-images-idx3-ubyte.gz", 16).view(-1, 784)
    return TensorDataset((images - 73.0) / 90.0, _read(f"{part}-labels-idx1-ubyte.gz", 8).long())


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
