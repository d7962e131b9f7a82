"""The global random generators of Python, NumPy and PyTorch."""

import array
import ctypes
import hashlib
import importlib
import pickle
import random
import sys
from collections.abc import Iterable

import torch
from torch import Tensor


def _to_bytes(state: Tensor) -> bytes:
    return ctypes.string_at(state.data_ptr(), state.numel())


def _to_tensor(state: bytes) -> Tensor:
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


def save() -> dict[str, bytes]:
    """Leaves out those that are not in use, so that it neither imports NumPy nor starts CUDA."""
    version, words, gauss = random.getstate()
    states = {
        "python": pickle.dumps((version, array.array("I", words).tobytes(), gauss)),
        "torch": _to_bytes(torch.get_rng_state()),
    }
    if numpy := sys.modules.get("numpy"):
        states["numpy"] = pickle.dumps(numpy.random.get_state(legacy=False))
    if torch.cuda.is_initialized():
        states["cuda"] = _to_bytes(torch.cuda.get_rng_state())
    return states


def restore(states: dict[str, bytes]) -> None:
    version, words, gauss = pickle.loads(states["python"])
    random.setstate((version, tuple(array.array("I", words)), gauss))
    torch.set_rng_state(_to_tensor(states["torch"]))
    if "numpy" in states:
        importlib.import_module("numpy.random").set_state(pickle.loads(states["numpy"]))
    if "cuda" in states and torch.cuda.is_available():
        torch.cuda.set_rng_state(_to_tensor(states["cuda"]), torch.cuda.current_device())


def digests(states: dict[str, bytes]) -> dict[str, bytes]:
    return {name: hashlib.sha256(state).digest() for name, state in states.items()}


def seed_anew(inherited: dict[str, bytes], rank: int, names: Iterable[str]) -> None:
    """For a rank that the commit did not have. docs/fault-tolerance.md states the rule."""
    for name in names:
        seed = int.from_bytes(hashlib.sha256(inherited[name] + str(rank).encode()).digest()[:4], "little")
        if name == "python":
            random.seed(seed)
        elif name == "numpy":
            sys.modules["numpy.random"].seed(seed)
        elif name == "torch":
            torch.default_generator.manual_seed(seed)
        else:
            torch.cuda.manual_seed(seed)
