"""Tapes and v1 optimizers notice weights that differ, unless they do by design."""

import horovod.tensorflow as hvd
import pytest
import tensorflow as tf

from drifting import STEPS, expecting_drift
from modes import one_thread_session

v1 = tf.compat.v1
eager_and_traced = pytest.mark.parametrize("wrap", [lambda function: function, tf.function])


def make_step(wrap, start, is_local=False, **options):
    """`start` is that of the second of two variables."""
    variables = [tf.Variable(1.0, name="first")]

    @wrap
    def step():
        if len(variables) == 1:  # As a layer makes its weights.
            variables.append(tf.Variable(float(start), name="second"))
        with hvd.DistributedGradientTape(tf.GradientTape(), **options) as tape:
            loss = tf.square(sum(variables) - hvd.rank())
        if is_local:
            tape.register_local_source(variables[1])
        for variable, gradient in zip(variables, tape.gradient(loss, variables), strict=True):
            variable.assign(0.99 * variable)  # Like weight decay, it need not wait for the gradient.
            variable.assign_sub(0.1 * gradient)

    return step


def repeat(step, times=STEPS):
    for _ in range(times):
        step()


@eager_and_traced
def test_a_tape(wrap):
    with expecting_drift("second:0"):
        repeat(make_step(wrap, hvd.rank()))
    with expecting_drift(None):
        repeat(make_step(wrap, 0))
    with expecting_drift(None):
        repeat(make_step(wrap, hvd.rank(), is_local=True))


@eager_and_traced
def test_it_can_be_turned_off(wrap, monkeypatch):
    monkeypatch.setenv("ROUNDEL_DRIFT_CHECK", "0")
    with expecting_drift(None):
        repeat(make_step(wrap, hvd.rank()))


@eager_and_traced
def test_ranks_that_have_joined_are_left_out_and_then_count_alike(wrap):
    with expecting_drift(None):
        repeat(make_step(wrap, 0), STEPS if hvd.rank() else 3)
        hvd.join()
        repeat(make_step(wrap, 0))


def test_only_the_members_of_a_process_set_are_compared():
    others = hvd.add_process_set(list(range(1, hvd.size())))
    try:
        with expecting_drift(None):
            repeat(make_step(tf.function, hvd.rank() == 0, process_set=others))
    finally:
        hvd.remove_process_set(others)


def test_a_new_model_is_not_checked_before_its_broadcast():
    with expecting_drift(None):
        repeat(make_step(tf.function, 0), 7)
        make_step(tf.function, hvd.rank())()


@pytest.mark.parametrize(
    ("use_resource", "options", "differs"),
    [
        (False, {}, False),
        (False, {}, True),
        (True, {"backward_passes_per_step": 2}, True),
        (True, {"op": hvd.Adasum}, False),
        (True, {"op": hvd.Adasum}, True),
    ],
)
def test_a_v1_optimizer(use_resource, options, differs):
    with tf.Graph().as_default(), expecting_drift("weight:0" if differs else None):
        weight = v1.get_variable("weight", initializer=differs * 1.0 * hvd.rank(), use_resource=use_resource)
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.1), **options)
        step = optimizer.minimize(tf.square(weight - hvd.rank()))
        with one_thread_session() as session:
            repeat(lambda: session.run(step), STEPS * options.get("backward_passes_per_step", 1))
