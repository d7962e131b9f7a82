"""Ranks whose executors come upon the collectives in different orders, with one inter-op thread."""

import horovod.tensorflow as hvd
import pytest
import tensorflow as tf

from modes import in_function, in_v1_graph

COUNT = 6


def in_own_order(values):
    """Each becomes ready only after the one before it, and odd ranks go from the last to the first."""
    ready, before = {}, []
    for index in sorted(range(COUNT), reverse=hvd.rank() % 2 == 1):
        with tf.control_dependencies(before):
            ready[index] = values[index] + 0 * tf.linalg.det(tf.random.normal([8, 8]))
        before = [ready[index]]
    return [ready[index] for index in range(COUNT)]


@pytest.mark.parametrize("run", [in_function, in_v1_graph])
def test_independent_collectives(run):
    def work():
        inputs = in_own_order(tf.unstack(tf.range(float(COUNT))))
        return [hvd.allreduce(each, op=hvd.Sum, name=f"sum{index}") for index, each in enumerate(inputs)]

    assert run(work) == [index * hvd.size() for index in range(COUNT)]


@pytest.mark.parametrize("run", [in_function, in_v1_graph])
def test_their_gradients(run):
    def work():
        sources = tf.unstack(tf.ones(COUNT))
        sums = [hvd.allreduce(each, op=hvd.Sum, name=f"sum{index}") for index, each in enumerate(sources)]
        return tf.gradients(sums, sources, in_own_order(tf.unstack(tf.range(float(COUNT)))))

    assert run(work) == [index * hvd.size() for index in range(COUNT)]


def test_the_gradient_of_a_function():
    @tf.function
    def sums(sources):
        return [hvd.allreduce(each, op=hvd.Sum, name=f"sum{index}") for index, each in enumerate(sources)]

    def work():
        sources = tf.unstack(tf.ones(COUNT))
        with tf.GradientTape() as tape:
            tape.watch(sources)
            outputs = sums(sources)
        return tape.gradient(outputs, sources, in_own_order(tf.unstack(tf.range(float(COUNT)))))

    assert in_function(work) == [index * hvd.size() for index in range(COUNT)]


def test_functions_within_a_function():
    def work():
        inputs = in_own_order(tf.unstack(tf.range(float(COUNT))))
        return [
            tf.function(lambda x, name=f"sum{index}": hvd.allreduce(x, op=hvd.Sum, name=name))(each)
            for index, each in enumerate(inputs)
        ]

    assert in_function(work) == [index * hvd.size() for index in range(COUNT)]
