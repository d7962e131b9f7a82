"""Times a training step of TensorFlow. Rank 0 prints "result step 0 SECONDS".

Roundel and Horovod both run it, each from its own environment. Horovod's has Python 3.9.
"""

import sys
from collections.abc import Callable

import horovod.tensorflow as hvd
import numpy as np
import tensorflow as tf

from steps import BATCH, LAYERS, WIDTH, time_added


def make_step(is_distributed: bool) -> tuple[Callable[[], object], tf.Variable]:
    random = np.random.default_rng(0)
    shapes = [(WIDTH, WIDTH), (WIDTH,)] * LAYERS
    variables = [tf.Variable(random.standard_normal(shape, np.float32) / WIDTH**0.5) for shape in shapes]
    batch = tf.constant(random.standard_normal((hvd.size(), BATCH, WIDTH), np.float32)[hvd.rank()])
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.01)

    def step(values: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            for weight, bias in zip(variables[::2], variables[1::2]):  # noqa: B905
                values = values @ weight + bias
            loss = tf.reduce_mean(tf.square(values))
        gradients = (hvd.DistributedGradientTape(tape) if is_distributed else tape).gradient(loss, variables)
        optimizer.apply_gradients(zip(gradients, variables))  # noqa: B905

    traced = tf.function(step, autograph=False)
    return lambda: traced(batch), variables[0]


tf.config.threading.set_intra_op_parallelism_threads(1)
tf.config.threading.set_inter_op_parallelism_threads(1)
hvd.init()
(alone, _), (together, weight) = make_step(False), make_step(True)
added = time_added(alone if hvd.rank() == 0 else None, together, lambda: hvd.allreduce(tf.zeros(1)))
if not np.array_equal(hvd.broadcast(weight, 0), weight):
    sys.exit("the ranks' weights differ")
if hvd.rank() == 0:
    print("result step 0", added)
