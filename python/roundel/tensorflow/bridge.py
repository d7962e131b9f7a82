"""Runs a Python function of eager tensors: at once, or as part of the graph that is being built.

A collective blocks its thread, so executors that pick ops in different orders could deadlock. In a function,
each collective therefore depends on the one made before it. A v1 graph cannot have such a chain, since a
session runs any part of it. There the wait takes a thread of its own, and leaves the executor's free.
"""

import contextlib
import itertools
import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from roundel.common import session
from roundel.tensorflow import errors, xla
from roundel.tensorflow.tensors import Tensor, on_device

Work: TypeAlias = Callable[..., Sequence[Any]]

_NAME_LENGTH = 200
_latest: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_tickets = itertools.count()
_thread = threading.local()


def name_for(
    name: str | None, default: str, source: Tensor = None, ignores_scope: bool = False
) -> str | None:
    """In a graph every operation has a name of its own, by default after its input."""
    if tf.executing_eagerly():
        return name
    if not name:
        after = re.sub(r"\W", "_", getattr(source, "name", "")) if tf.is_symbolic_tensor(source) else ""
        name = f"{default}_{after}" if after else default
    scoped: str = tf.compat.v1.get_default_graph().unique_name(name)
    return (scoped.rpartition("/")[2] if ignores_scope else scoped)[-_NAME_LENGTH:]


@contextlib.contextmanager
def followed_by(sequel: Callable[[], object], gives_result: bool = False) -> Iterator[list[Tensor]]:
    """The next collective that the block makes also calls `sequel`, which spares a graph a call of Python.

    With `gives_result`, the list then gets a tensor of the bool that it returns.
    """
    results: list[Tensor] = []
    _thread.sequel = (sequel, results if gives_result else None)
    try:
        yield results
    finally:
        vars(_thread).pop("sequel", None)


@contextlib.contextmanager
def each_within(context: Callable[[], contextlib.ContextDecorator]) -> Iterator[None]:
    """Each collective that the block makes runs within such a context, whenever it runs."""
    _thread.context = context
    try:
        yield
    finally:
        vars(_thread).pop("context", None)


def collective(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    """`work` may wait for other ranks. `outputs` has a dtype and a shape for each of its results."""
    if context := getattr(_thread, "context", None):
        work = context()(work)
    sequel, of_sequel = vars(_thread).pop("sequel", (None, None))
    if sequel is None:
        return _in_order(work, inputs, outputs)
    if of_sequel is None:
        return _in_order(lambda *values: [*work(*values), sequel()][:-1], inputs, outputs)
    outputs = [*outputs, tf.TensorSpec((), tf.bool)]
    *results, last = _in_order(lambda *values: [*work(*values), sequel()], inputs, outputs)
    of_sequel.append(last)
    return results


def _in_order(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    if tf.executing_eagerly():
        return _at_once(work, inputs, outputs)
    if not tf.inside_function():
        return _beside_the_executor(work, inputs, outputs)
    graph = tf.compat.v1.get_default_graph()
    # A function has such a chain by itself, but not the one that TensorFlow makes for its gradient.
    with tf.control_dependencies([graph.get_operation_by_name(_latest[graph])] if graph in _latest else []):
        results = local(work, inputs, outputs)
    _latest[graph] = results[0].op.name
    return results


def local(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    """As collective(), for work that waits for nobody."""
    if tf.executing_eagerly():
        return _at_once(work, inputs, outputs)
    xla.refuse_it()
    # A GPU's kernel would get int32 in the host's memory, and call it the device's.
    has_int32 = any(each.dtype == tf.int32 for each in (*inputs, *outputs))
    with on_device("CPU:0" if has_int32 else ""):
        results: list[Tensor] = tf.py_function(
            _in_graph(work), list(inputs), [output.dtype for output in outputs], name="Roundel"
        )
    for result, output in zip(results, outputs, strict=True):
        result.set_shape(output.shape)
    return results


@contextlib.contextmanager
def control_flow_v1() -> Iterator[None]:
    """That of v2 cannot take a reference variable. A function has it all the same."""
    if tf.compat.v1.control_flow_v2_enabled() and not tf.inside_function():
        tf.compat.v1.disable_control_flow_v2()
        try:
            yield
        finally:
            tf.compat.v1.enable_control_flow_v2()
    else:
        yield


def _at_once(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    with errors.as_tensorflows():
        results = work(*inputs)
    return [tf.convert_to_tensor(each, output.dtype) for each, output in zip(results, outputs, strict=True)]


def _in_graph(work: Work) -> Work:
    def run(*inputs: Tensor) -> list[Any]:
        with errors.out_of_graph():
            return list(work(*inputs))

    return run


def _beside_the_executor(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    """A dataset's op is asynchronous. It runs on the CPU, so it gets a ticket in place of the tensors."""
    _see_only_own_gpu()
    held: dict[int, Sequence[Any]] = {}
    number = tf.TensorSpec((), tf.int64)

    def deposit(*tensors: Tensor) -> list[int]:
        ticket = next(_tickets)
        held[ticket] = tensors
        return [ticket]

    def run(ticket: Tensor) -> list[Tensor]:
        held[int(ticket)] = work(*held.pop(int(ticket)))
        return [ticket]

    def withdraw(ticket: Tensor) -> Sequence[Any]:
        return held.pop(int(ticket))

    wait = tf.function(lambda ticket: local(run, [ticket], [number]), autograph=False)
    function = wait.get_concrete_function(number)
    vars(withdraw)["function"] = function  # The graph keeps `withdraw` alive, and nothing else keeps `run`.
    (ticket,) = local(deposit, inputs, [number])
    types = {"output_types": [tf.int64], "output_shapes": [()]}
    with tf.device("CPU:0"):
        function.add_to_graph(tf.compat.v1.get_default_graph())
        waiting = tf.raw_ops.MapDataset(
            input_dataset=tf.raw_ops.TensorDataset(components=[ticket], output_shapes=[()]),
            other_arguments=[],
            f=function,
            use_inter_op_parallelism=False,
            **types,
        )
        done = tf.raw_ops.DatasetToSingleElement(dataset=waiting, **types)
    return local(withdraw, done, outputs)


def _see_only_own_gpu() -> None:
    """A session's visible_device_list must agree with the eager context, which tf.py_function starts."""
    gpus = tf.config.get_visible_devices("GPU")
    if session.context is not None and len(gpus) > max(session.context.local_rank(), 1):
        with contextlib.suppress(RuntimeError):  # It has started already.
            tf.config.set_visible_devices(gpus[session.context.local_rank()], "GPU")
