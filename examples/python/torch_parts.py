"""Fashion-MNIST for PyTorch, and a small network for it."""

import torch
from torch.utils.data import TensorDataset

import fashion_mnist


def load(part: str) -> TensorDataset:
    return TensorDataset(*map(torch.from_numpy, fashion_mnist.load(part)))


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(784, 256), torch.nn.ReLU(), torch.nn.Linear(256, 10))
