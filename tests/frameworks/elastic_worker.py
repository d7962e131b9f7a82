"""Trains on one global batch, whatever the workers, and compares the result with that of one process.

`kind` is tape, v1 or keras. At step 4 rank 0 kills itself, once. Its replacement joins before the end.
"""

import signal
import sys
from pathlib import Path

import horovod.keras as hvd_keras
import horovod.tensorflow as hvd
import keras
import numpy as np
import tensorflow as tf

KIND = sys.argv[1]
STEPS = 8
X = np.random.default_rng(0).normal(size=(12, 3)).astype("float32")
v1 = tf.compat.v1


def die_once():
    if hvd.rank() == 0 and state.step == 4 and not Path("died").exists():
        Path("died").touch()
        signal.raise_signal(signal.SIGKILL)


def make_model(optimizer):
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(optimizer, "mse")
    return model


def with_tape(distribute):
    model = make_model(keras.optimizers.Adam(0.1))

    @tf.function(reduce_retracing=True)
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(model(x)))
        tape = hvd.DistributedGradientTape(tape) if distribute else tape
        model.optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)

    return step, model.get_weights, lambda: hvd.elastic.TensorFlowKerasState(model, step=0)


def with_keras(distribute):
    optimizer = keras.optimizers.Adam(0.1)
    model = make_model(hvd_keras.DistributedOptimizer(optimizer) if distribute else optimizer)

    def step(x):
        model.fit(x, 0 * x[:, :1], verbose=0)

    return step, model.get_weights, lambda: hvd_keras.elastic.KerasState(model, step=0)


def with_v1(distribute):
    with tf.Graph().as_default() as graph:
        x, weights = (
            v1.placeholder(tf.float32, [None, 3]),
            v1.get_variable("weights", initializer=tf.ones([3, 1])),
        )
        optimizer = v1.train.AdamOptimizer(0.1)
        optimizer = hvd.DistributedOptimizer(optimizer) if distribute else optimizer
        step = optimizer.minimize(tf.reduce_mean(tf.square(x @ weights)))
        session, variables = v1.Session(), v1.global_variables()
        session.run(v1.global_variables_initializer())
    graph.finalize()
    return (
        lambda rows: session.run(step, {x: rows}),
        lambda: [session.run(weights)],
        lambda: hvd.elastic.TensorFlowState(variables, session, step=0),
    )


@hvd.elastic.run
def train(state):
    print(f"{hvd.size()} workers from step {state.step}")
    while state.step < STEPS:
        die_once()
        step(X[hvd.rank() :: hvd.size()])
        state.step += 1
        if state.step % 3 == 0:
            state.commit()
        while state.step == 6 and hvd.size() < 3:
            state.commit()


hvd.init()
make = {"tape": with_tape, "v1": with_v1, "keras": with_keras}[KIND]
step, weights, make_state = make(distribute=True)
state = make_state()
train(state)
step_alone, weights_alone, _ = make(distribute=False)
for _ in range(STEPS):
    step_alone(X)
for actual, expected in zip(weights(), weights_alone(), strict=True):
    np.testing.assert_allclose(actual, expected, atol=1e-5)
print("as one process")
