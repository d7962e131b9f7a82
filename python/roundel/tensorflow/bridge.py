"""Runs a Python function of eager tensors: at once, or as part of the graph that is being built.

A collective blocks its thread, so executors that pick ops in different orders could deadlock. In a function,
each collective therefore depends on the one made before it. A v1 graph cannot have such a chain, since a
session runs any part of it. There the wait takes a thread of its own, and leaves the executor's free.
"""

import contextlib
import itertools
import re
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from roundel.common import session
from roundel.common.exceptions import AbortedError, HorovodInternalError, UsageError
from roundel.tensorflow import xla
from roundel.tensorflow.tensors import Tensor, on_device

Work: TypeAlias = Callable[..., Sequence[Any]]

# Of an exception, only the text gets out of a graph.
_ABORTED = "Roundel's collective was aborted: "
_NAME_LENGTH = 200
_latest: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_tickets = itertools.count()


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


def collective(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    """`work` may wait for other ranks. `outputs` has a dtype and a shape for each of its results."""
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
    """The same for work that waits for nobody."""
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
def aborts_as_roundels() -> Iterator[None]:
    """Raises an AbortedError for the UnknownError of a collective, and for no other."""
    try:
        yield
    except tf.errors.UnknownError as error:
        _, is_ours, reason = error.message.partition(_ABORTED)
        if not is_ours:
            raise
        raise AbortedError(reason.partition("\n")[0]) from error


def _at_once(work: Work, inputs: Sequence[Tensor], outputs: Sequence[Any]) -> list[Tensor]:
    try:
        results = work(*inputs)
    except ValueError as error:
        raise tf.errors.InvalidArgumentError(None, None, str(error)) from None
    except UsageError as error:
        raise tf.errors.FailedPreconditionError(None, None, str(error)) from None
    except NotImplementedError as error:
        raise tf.errors.UnimplementedError(None, None, str(error)) from None
    except MemoryError as error:
        raise tf.errors.ResourceExhaustedError(None, None, str(error)) from None
    except HorovodInternalError as error:
        raise tf.errors.UnknownError(None, None, f"{_ABORTED}{error}") from None
    return [tf.convert_to_tensor(each, output.dtype) for each, output in zip(results, outputs, strict=True)]


def _in_graph(work: Work) -> Work:
    """TensorFlow makes a ValueError an InvalidArgumentError, a MemoryError a ResourceExhaustedError, and most
    others an UnknownError.
    """

    def run(*inputs: Tensor) -> list[Any]:
        try:
            return list(work(*inputs))
        except (UsageError, tf.errors.FailedPreconditionError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(str(error)) from None
        except tf.errors.ResourceExhaustedError as error:
            raise MemoryError(error.message) from None
        except HorovodInternalError as error:
            raise AbortedError(f"{_ABORTED}{error}") from None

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
