"""Fashion-MNIST, by Zalando Research."""

import gzip
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def _read(name: str, head: int) -> NDArray[np.uint8]:
    if not (FOLDER / name).exists():
        raise SystemExit(
            f"{FOLDER / name} is missing; install Debian's dataset-fashion-mnist, or run "
            "`examples/fetch_fashion_mnist FOLDER` and set FASHION_MNIST to that folder"
        )
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=head)


def load(part: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Gives rows of 784 pixels, and their labels. `part` is "train" or "t10k"."""
    images = _read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784).astype(np.float32)
    return (images - 73) / 90, _read(f"{part}-labels-idx1-ubyte.gz", 8).astype(np.int64)


def share(rank: int, size: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Of the training data. All ranks get equally many rows, so they take equally many steps."""
    images, labels = load("train")
    rows = slice(rank, len(labels) // size * size, size)
    return images[rows], labels[rows]
