"""The three ways in which TensorFlow runs a function of no arguments. Each gives arrays."""

import pytest
import tensorflow as tf


def eagerly(function):
    return tf.nest.map_structure(lambda tensor: tensor.numpy(), function())


def in_function(function):
    return eagerly(tf.function(function, autograph=False))


def in_v1_graph(function):
    with tf.Graph().as_default():
        fetches = function()
        with one_thread_session() as session:
            return session.run(fetches)


def one_thread_session():
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1, use_per_session_threads=True)
    session = tf.compat.v1.Session(config=config)
    session.run(tf.compat.v1.global_variables_initializer())
    return session


every_mode = pytest.mark.parametrize("run", [eagerly, in_function, in_v1_graph])
