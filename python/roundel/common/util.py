"""Horovod's questions about the installation, which need no init()."""

import contextlib
import importlib
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from roundel.common import basics

_COUNT_GPUS: Mapping[str, Callable[[Any], int]] = {
    "torch": lambda torch: torch.cuda.device_count(),
    "tensorflow": lambda tf: len(tf.config.list_physical_devices("GPU")),
    "mxnet": lambda mx: mx.context.num_gpus(),
}


def gloo_built(verbose: bool = False) -> bool:
    return basics.gloo_built()


def nccl_built(verbose: bool = False) -> int:
    return basics.nccl_built()


def mpi_built(verbose: bool = False) -> bool:
    return basics.mpi_built()


ddl_built = ccl_built = mpi_built


def extension_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Whether "torch", "tensorflow" or "mxnet" can be used. It imports that framework."""
    try:
        return ext_base_name in _COUNT_GPUS and bool(importlib.import_module(f"roundel.{ext_base_name}"))
    except ImportError as error:
        if verbose:
            print(f"{ext_base_name} cannot be used: {error}")
        return False


def gpu_available(ext_base_name: str, verbose: bool = False) -> bool:
    """Whether that framework sees a GPU, and Roundel has been built for GPUs."""
    return (
        basics.cuda_built()
        and extension_available(ext_base_name, verbose)
        and _COUNT_GPUS[ext_base_name](importlib.import_module(ext_base_name)) > 0
    )


@contextlib.contextmanager
def env(**variables: str | None) -> Iterator[None]:
    """Sets those that are not None, and then puts back what they were."""
    given = {name: value for name, value in variables.items() if value is not None}
    earlier = {name: os.environ[name] for name in given if name in os.environ}
    try:
        os.environ.update(given)
        yield
    finally:
        for name in given:
            os.environ.pop(name, None)
        os.environ.update(earlier)
