"""IndexedSlices, also as a table that is sharded and grows has them."""

import horovod.tensorflow as hvd
import numpy as np
import pytest
import tensorflow as tf

from batches import IDS, assert_close, mine
from modes import every_mode, one_thread_session

v1 = tf.compat.v1
LARGE_KEY = 2**40
SHAPES = {
    "missing": lambda: None,
    "unknown": lambda: v1.placeholder_with_default(tf.constant([-1, 3], tf.int64), None),
    "without rows": lambda: tf.constant([3], tf.int64),
    "too large to be dense": lambda: tf.constant([2 * LARGE_KEY, 3], tf.int64),
}
every_shape = pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)


def own_slices(shape):
    """Rank 0 has no rows."""
    keys = tf.fill([hvd.rank()], tf.constant(LARGE_KEY + hvd.rank(), tf.int64))
    return tf.IndexedSlices(tf.fill([hvd.rank(), 3], 6.0), keys, shape())


def all_keys():
    return [LARGE_KEY + rank for rank in range(hvd.size()) for _ in range(rank)]


@every_mode
@every_shape
def test_slices_stay_slices(run, shape):
    def work():
        own = own_slices(shape)
        mean, dense = hvd.grouped_allreduce([own, tf.ones(1)])
        assert mean.dense_shape is own.dense_shape
        return mean.indices, mean.values, dense, hvd.allreduce(own, op=hvd.Sum).values

    keys, values, dense, summed = run(work)
    assert (keys.tolist(), dense.tolist()) == (all_keys(), [1])
    assert values.tolist() == [[6 / hvd.size()] * 3] * len(keys)
    assert summed.tolist() == [[6] * 3] * len(keys)


@every_shape
@pytest.mark.parametrize("passes", [1, 2])
def test_the_gradient_of_a_table_that_grows(shape, passes):
    """As with DeepRec's EmbeddingVariable, the variable has the shape of one row, and keys of any size."""
    with tf.Graph().as_default():
        table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, tf.zeros(3))
        row = v1.get_variable("table", [3])

        class Growing(v1.train.Optimizer):
            def compute_gradients(self, loss, **_):
                return [(own_slices(shape), row)]

            def apply_gradients(self, pairs, global_step, **_):
                ((gradient, _),) = pairs
                keys, places = tf.unique(gradient.indices)
                sums = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(keys))
                return table.insert(keys, table.lookup(keys) - sums)

        step = hvd.DistributedOptimizer(Growing(False, "growing"), backward_passes_per_step=passes).minimize(
            None
        )
        with one_thread_session() as session:
            for _ in range(2):
                session.run(step)
            rows = dict(zip(*session.run(table.export()), strict=True))
    assert {key: value.tolist() for key, value in rows.items()} == {
        LARGE_KEY + rank: [-12 * rank / hvd.size()] * 3 for rank in range(1, hvd.size())
    }


@pytest.mark.parametrize("options", [{}, {"sparse_as_dense": True}])
def test_a_partitioned_table(options):
    def train(ids, distribute):
        with tf.Graph().as_default():
            table = v1.get_variable(
                "table", [7, 3], initializer=v1.ones_initializer(), partitioner=v1.fixed_size_partitioner(7)
            )
            loss = tf.reduce_mean(tf.square(v1.nn.embedding_lookup(table, ids)))
            optimizer = distribute(v1.train.MomentumOptimizer(0.5, 0.5))
            pairs = optimizer.compute_gradients(loss)
            step = optimizer.apply_gradients(pairs)
            with one_thread_session() as session:
                for _ in range(3):
                    session.run(step)
                return session.run(table.as_tensor()), {isinstance(g, tf.IndexedSlices) for g, _ in pairs}

    together, are_sparse = train(mine(IDS), lambda each: hvd.DistributedOptimizer(each, **options))
    assert_close(together, train(IDS, lambda each: each)[0])
    assert are_sparse == {not options}


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_a_tape_on_a_variable_of_no_fixed_size(wrap):
    table = tf.Variable(tf.ones([2, 3]), shape=[None, 3])

    @wrap
    def gradient(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.gather(table, ids))
        return hvd.DistributedGradientTape(tape, op=hvd.Sum).gradient(loss, table)

    for rows in (2, 5):
        table.assign(tf.ones([rows, 3]))
        slices = gradient(tf.fill([hvd.rank()], rows - 1))
        assert slices.indices.numpy().tolist() == [rows - 1] * len(all_keys())
        assert np.array_equal(slices.dense_shape, [rows, 3])


def test_slices_have_a_gradient():
    values = tf.Variable([[1.0]])
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(
            hvd.allreduce(tf.IndexedSlices(values * 3, tf.constant([0])), op=hvd.Sum).values
        )
    assert tape.gradient(total, values) == 3


@every_mode
def test_the_average_of_integers_is_a_true_division(run):
    counts = run(lambda: hvd.allreduce(tf.IndexedSlices(tf.constant([1]), tf.constant([0]))).values)
    assert counts.tolist() == [1 / hvd.size()] * hvd.size()


def test_what_slices_cannot_do():
    if hvd.rank() == 0:  # So it would hang if it sent the dense one first.
        with pytest.raises(NotImplementedError, match="IndexedSlices take"):
            hvd.grouped_allreduce([own_slices(lambda: None), tf.ones(1)], op=hvd.Max)
    for options in ({"op": hvd.Max}, {"prescale_factor": 2}):
        with pytest.raises(NotImplementedError, match="IndexedSlices take"):
            hvd.allreduce(own_slices(lambda: None), **options)
