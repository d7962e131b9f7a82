"""A gradient is reduced once, however it gets to the optimizer. With op=Sum, a second time would show."""

import contextlib

import horovod.tensorflow as hvd
import pytest
import tensorflow as tf

from modes import one_thread_session
from roundel.tensorflow import bridge

v1 = tf.compat.v1
Descent = v1.train.GradientDescentOptimizer


def eagerly(compute, apply):
    return lambda: apply(compute())


def in_one_function(compute, apply):
    return tf.function(lambda: apply(compute()), autograph=False)


def in_two_functions(compute, apply):
    return eagerly(tf.function(compute, autograph=False), tf.function(apply, autograph=False))


every_way = pytest.mark.parametrize("way", [eagerly, in_one_function, in_two_functions])


def total():
    return sum(range(1, hvd.size() + 1))


def taped(variables):
    """Each gradient is one more than the rank."""
    with tf.GradientTape() as tape:
        loss = sum(map(tf.reduce_sum, variables)) * (hvd.rank() + 1.0)
    return tape, loss


def own(variables):
    tape, loss = taped(variables)
    return tape.gradient(loss, variables)


def by_tape(variables, local=()):
    tape, loss = taped(variables)
    tape = hvd.DistributedGradientTape(tape, op=hvd.Sum)
    for each in local:
        tape.register_local_source(each)
    return tape.gradient(loss, variables)


def moved(way, compute, steps=2, count=1, **options):
    """How far each variable has gone down."""
    variables = [tf.Variable([0.0]) for _ in range(count)]
    optimizer = hvd.DistributedOptimizer(Descent(1), **{"op": hvd.Sum} | options)

    def apply(gradients):
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    step = way(lambda: compute(variables, optimizer), apply)
    for _ in range(steps):
        step()
    return [-float(each[0]) for each in variables]


SOURCES = {
    "a plain tape": lambda variables, _: own(variables),
    "a distributed tape": lambda variables, _: by_tape(variables),
    "changed": lambda variables, _: [tf.clip_by_norm(each, 99) for each in by_tape(variables)],
    "an allreduce": lambda variables, _: [hvd.allreduce(each, op=hvd.Sum) for each in own(variables)],
    "the optimizer": lambda variables, optimizer: [
        2 * gradient / 2
        for gradient, _ in optimizer.compute_gradients(lambda: taped(variables)[1], variables)
    ],
}


@every_way
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
@pytest.mark.parametrize("passes", [1, 2])
def test_gradients_from(way, source, passes):
    assert moved(way, source, backward_passes_per_step=passes) == pytest.approx([2 * total()])


@every_way
def test_what_a_tape_keeps_local_stays_so(way):
    result = moved(
        way, lambda variables, _: [each + 0 for each in by_tape(variables, variables[1:])], count=2
    )
    assert result == pytest.approx([2 * total(), 2 * (hvd.rank() + 1) / hvd.size()])
    result = moved(way, lambda variables, _: [each + 0 for each in by_tape(variables, variables)])
    assert result == pytest.approx([2 * (hvd.rank() + 1) / hvd.size()])


@every_way
def test_a_ranks_own_change_to_a_reduced_gradient_is_averaged_or_refused(way):
    def compute(variables, _):
        held.append(by_tape(variables))
        return [held[-1][0] + tf.constant([2.0 * hvd.rank()])]

    held = []
    assert moved(way, compute, 1, op=hvd.Average) == [total() + hvd.size() - 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"Variable:0 has been reduced already"):
        moved(way, compute)


@pytest.mark.parametrize("way", [eagerly, in_one_function])
def test_a_variable_that_was_once_local_is_reduced_later(way):
    variables, optimizer = [tf.Variable([0.0])], hvd.DistributedOptimizer(Descent(1), op=hvd.Sum)

    def apply(gradients):
        optimizer.apply_gradients(zip(gradients, variables, strict=True))

    way(lambda: by_tape(variables, variables), apply)()
    variables[0].assign([0])
    way(lambda: own(variables), apply)()
    assert variables[0][0] == -total()


def test_equal_gradients_of_the_ranks_own_are_summed():
    assert moved(eagerly, lambda *_: [tf.ones(1)]) == [2 * hvd.size()]


def test_a_compiled_function_applies_only_what_is_reduced():
    def compiled(compute, apply):
        return eagerly(compute, tf.function(apply, jit_compile=True))

    assert moved(compiled, SOURCES["a distributed tape"]) == [2 * total()]
    with pytest.raises(ValueError, match="cannot be compiled by XLA"):
        moved(compiled, SOURCES["a plain tape"])


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("by_optimizer", [False, True])
def test_in_a_v1_graph(use_resource, by_optimizer):
    with tf.Graph().as_default() as graph:
        variable = v1.get_variable("v", initializer=[0.0], use_resource=use_resource)
        optimizer, loss = hvd.DistributedOptimizer(Descent(1), op=hvd.Sum), variable[0] * (hvd.rank() + 1)
        gradient = (
            optimizer.compute_gradients(loss)[0][0] if by_optimizer else tf.gradients(loss, variable)[0]
        )
        (clipped,), _ = tf.clip_by_global_norm([gradient], 99)
        before = len(graph.get_operations())
        step = optimizer.apply_gradients([(clipped, variable)])
        assert any(op.type == "EagerPyFunc" for op in graph.get_operations()[before:]) != by_optimizer
        with one_thread_session() as session:
            session.run(step)
            assert session.run(variable) == pytest.approx([-total()])


@pytest.mark.parametrize("is_v1_cond", [False, True])
def test_a_sum_in_a_variable_that_is_applied_in_a_branch_of_a_v1_graph(is_v1_cond):
    with tf.Graph().as_default(), bridge.control_flow_v1() if is_v1_cond else contextlib.nullcontext():
        variable, passes = (v1.get_variable(name, initializer=[0.0]) for name in ("v", "passes"))
        optimizer, is_due = hvd.DistributedOptimizer(Descent(1), op=hvd.Sum), v1.placeholder(tf.bool, ())
        ((gradient, _),) = optimizer.compute_gradients(variable[0] * (hvd.rank() + 1), [variable])
        with tf.control_dependencies([passes.assign_add(gradient)]):
            step = tf.cond(
                is_due, lambda: tf.group(optimizer.apply_gradients([(passes, variable)])), tf.no_op
            )
        with one_thread_session() as session:
            for each in (False, True):
                session.run(step, {is_due: each})
            assert session.run(variable) == [-2 * total()]


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_ranks_that_use_different_variables_get_a_mismatch(wrap):
    variables = [tf.Variable([0.0]), tf.Variable([0.0])]

    @wrap
    def step():
        tape, loss = taped([variables[hvd.rank() % 2]])
        hvd.DistributedGradientTape(tape).gradient(loss, variables)

    with pytest.raises(tf.errors.FailedPreconditionError, match="must have gradients for the same variables"):
        step()
