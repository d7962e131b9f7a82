"""XLA cannot compile a call of Python, which is what a collective is in a graph."""

import functools
import sys
from typing import Any

import tensorflow as tf

from roundel.common import other_launchers, process_sets, session


def is_compiling() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None


def refuse_it() -> None:
    if is_compiling():
        raise ValueError(
            "Roundel's collectives cannot be compiled by XLA; use jit_compile=False for the function or the "
            "Keras model that has them. A function that it calls, with no collective in it, may be compiled"
        )


def keep_keras_off_it() -> None:
    """Keras 3 reads its default, jit_compile="auto", as True on a host that has a GPU."""
    model = getattr(sys.modules.get("keras"), "Model", None)
    resolve = getattr(model, "_resolve_auto_jit_compile", None)
    if model is None or resolve is None:
        return

    @functools.wraps(resolve)
    def unless_distributed(self: Any) -> bool:
        if session.context is None and other_launchers.is_worker():
            return False
        return not process_sets.has_peers(process_sets.global_process_set) and bool(resolve(self))

    model._resolve_auto_jit_compile = unless_distributed
