"""Tapes and v1 optimizers, against one process on the global batch."""

import horovod.tensorflow as hvd
import numpy as np
import pytest
import tensorflow as tf

from batches import WEIGHTS, X, Y, assert_close, mine
from modes import one_thread_session

v1 = tf.compat.v1
eager_and_traced = pytest.mark.parametrize("wrap", [lambda function: function, tf.function])


def loss_of(weights, x, y):
    return tf.reduce_mean(tf.square(tf.tanh(tf.matmul(x, weights)) - y))


@eager_and_traced
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 2e-5),
        ({"gradient_predivide_factor": 2, "groups": 2}, 2e-5),
        ({"compression": hvd.Compression.fp16}, 1e-3),
    ],
)
def test_a_tape(wrap, options, tolerance):
    def train(x, y, distribute):
        weights, unused = tf.Variable(WEIGHTS), tf.Variable(0.0)

        @wrap
        def step():
            with tf.GradientTape() as tape:
                loss = loss_of(weights, x, y)
            gradient, nothing = distribute(tape).gradient(loss, [weights, unused])
            assert nothing is None
            weights.assign_sub(0.5 * gradient)

        for _ in range(3):
            step()
        return [weights.numpy()]

    together = train(mine(X), mine(Y), lambda tape: hvd.DistributedGradientTape(tape, **options))
    assert_close(together, train(X, Y, lambda tape: tape), tolerance)


@eager_and_traced
def test_local_gradients(wrap):
    shared, layer = tf.Variable(1.0), tf.keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    layer.build([None, 1])

    @wrap
    def gradients():
        with hvd.PartialDistributedGradientTape(tf.GradientTape(), local_layers=layer) as tape:
            loss = layer([[1.0]] * shared) * (hvd.rank() + 1)
        local, others = tape.get_local_and_global_gradients(loss, [shared, *layer.trainable_weights])
        return local[0][1][0, 0], others[0][1]

    assert_close(gradients(), [(hvd.rank() + 1) / hvd.size(), (hvd.size() + 1) / 2])


def train_v1(optimizer, batches, use_resource=True):
    with tf.Graph().as_default():
        x, y = v1.placeholder(tf.float32, [None, 4]), v1.placeholder(tf.float32, [None, 2])
        weights = v1.get_variable("weights", initializer=WEIGHTS, use_resource=use_resource)
        count = v1.train.get_or_create_global_step()
        step = optimizer.minimize(loss_of(weights, x, y), count)
        with one_thread_session() as session:
            for features, labels in batches:
                session.run(step, {x: features, y: labels})
            assert session.run(count) == len(batches)
            return [session.run(weights)]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize("kind", [v1.train.GradientDescentOptimizer, v1.train.AdamOptimizer])
def test_a_v1_optimizer(kind, use_resource):
    together = train_v1(hvd.DistributedOptimizer(kind(0.1)), [(mine(X), mine(Y))] * 3, use_resource)
    assert_close(together, train_v1(kind(0.1), [(X, Y)] * 3, use_resource))


@pytest.mark.parametrize("use_resource", [False, True])
def test_several_passes_to_a_step(use_resource):
    optimizer = hvd.DistributedOptimizer(
        v1.train.AdamOptimizer(0.1), backward_passes_per_step=2, average_aggregated_gradients=True
    )
    halves = [(mine(X)[half::2], mine(Y)[half::2]) for half in range(2)]
    assert_close(
        train_v1(optimizer, halves * 3, use_resource), train_v1(v1.train.AdamOptimizer(0.1), [(X, Y)] * 3)
    )


def test_a_gradient_that_the_last_pass_lacks_is_applied_in_its_step():
    first, second = tf.Variable(0.0), tf.Variable(0.0)
    optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(1), backward_passes_per_step=2)
    optimizer.minimize(lambda: first + second, var_list=[first, second])
    optimizer.minimize(lambda: first + 0, var_list=[first, second])
    assert (first, second) == (-2, -1)


def test_a_state_keeps_a_variable_in_place():
    step = tf.Variable(1)
    state = hvd.elastic.TensorFlowState([], step=step)
    step.assign(2)
    state.restore()
    assert (state.step is step, step) == (True, 1)
    with pytest.raises(ValueError, match="`other` would be replaced by a copy"):
        hvd.elastic.TensorFlowState([], other=tf.keras.optimizers.SGD())


def test_a_state_keeps_any_type():
    kinds = [tf.complex64, tf.dtypes.experimental.float8_e5m2, tf.bfloat16]
    variables = [tf.Variable(tf.cast([hvd.rank() + 1.0], kind), trainable=False) for kind in kinds]
    state = hvd.elastic.TensorFlowState(variables)
    state.sync()
    state.commit()
    for variable in variables:
        variable.assign(tf.cast([8.0], variable.dtype))
    state.restore()
    assert [each.numpy().tolist() for each in variables] == [[1]] * len(kinds)


def test_a_v1_optimizer_eagerly():
    weights = tf.Variable(WEIGHTS)
    optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.1))
    optimizer.minimize(lambda: loss_of(weights, mine(X), mine(Y)), var_list=[weights])
    assert_close([weights], train_v1(v1.train.GradientDescentOptimizer(0.1), [(X, Y)]))


@pytest.mark.parametrize("use_resource", [False, True])
def test_adasum_adds_steps_that_are_orthogonal(use_resource):
    with tf.Graph().as_default():
        weights = v1.get_variable("weights", initializer=tf.ones(hvd.size()), use_resource=use_resource)
        optimizer = hvd.DistributedOptimizer(v1.train.GradientDescentOptimizer(0.25), op=hvd.Adasum)
        step = optimizer.minimize(weights[hvd.rank()])
        with one_thread_session() as session:
            session.run(step)
            session.run(step)
            assert_close([session.run(weights)], [np.full(hvd.size(), 0.5)])
