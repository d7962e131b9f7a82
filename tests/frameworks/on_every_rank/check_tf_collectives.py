"""TensorFlow's collectives and their gradients."""

import horovod.tensorflow as hvd
import numpy as np
import pytest
import tensorflow as tf

from modes import every_mode, in_v1_graph, one_thread_session


def total():
    return sum(range(1, hvd.size() + 1))


@every_mode
def test_allreduce(run):
    dtypes = [tf.uint8, tf.int8, tf.int32, tf.int64, tf.float16, tf.bfloat16, tf.float32, tf.float64]

    def work():
        own = tf.constant([1.0, 2.0]) * (hvd.rank() + 1)
        return (
            [hvd.allreduce(tf.cast(own, dtype), op=hvd.Sum) for dtype in dtypes],
            [hvd.allreduce(own, op=op)[0] for op in (None, hvd.Min, hvd.Max, hvd.Product)],
            hvd.allreduce(own, op=hvd.Sum, prescale_factor=2, postscale_factor=3)[0],
            hvd.allreduce(own + 1e-4, op=hvd.Sum, compression=hvd.Compression.fp16)[0],
            hvd.grouped_allreduce([own[0], tf.zeros([0, 2]), tf.cast(own, tf.int64)], op=hvd.Sum),
            own,
        )

    sums, by_op, scaled, narrow, group, own = run(work)
    assert [(each.tolist(), each.dtype) for each in sums] == [
        ([total(), 2 * total()], dtype.as_numpy_dtype) for dtype in dtypes
    ]
    assert by_op == [total() / hvd.size(), 1, hvd.size(), np.prod(range(1, hvd.size() + 1))]
    assert (scaled, narrow, narrow.dtype) == (6 * total(), total(), np.float32)
    assert [each.tolist() for each in group] == [total(), [], [total(), 2 * total()]]
    assert own[0] == hvd.rank() + 1


@every_mode
def test_the_other_collectives(run):
    rank, size = hvd.rank(), hvd.size()

    def work():
        return (
            hvd.allgather(tf.fill([rank, 1], rank)),
            hvd.grouped_allgather([[rank == 1], tf.constant([rank], tf.uint16)]),
            hvd.broadcast(tf.constant(rank, tf.int16), 1),
            hvd.alltoall(tf.range(size) + 10 * rank),
            hvd.alltoall(tf.fill([sum(range(size))], rank), splits=list(range(size))),
            hvd.reducescatter(tf.range(size + 1.0), op=hvd.Sum),
            hvd.grouped_reducescatter([tf.fill([size], 2.0 * rank)]),
            [hvd.rank_op(), hvd.size_op(), hvd.local_rank_op(), hvd.local_size_op()],
        )

    rows, group, root, even, (uneven, received), block, (mean,), place = run(work)
    assert rows.tolist() == [[each] for each in range(size) for _ in range(each)]
    assert [each.tolist() for each in group] == [[each == 1 for each in range(size)], list(range(size))]
    assert root == 1
    assert even.tolist() == [rank + 10 * each for each in range(size)]
    assert (uneven.tolist(), received.tolist()) == (np.repeat(range(size), rank).tolist(), [rank] * size)
    assert block.tolist() == ([0, size] if rank == 0 else [size * (rank + 1)])
    assert mean.tolist() == [size - 1]
    assert place == [rank, size, hvd.local_rank(), hvd.local_size()]


@every_mode
def test_gradients(run):
    rank, size = hvd.rank(), hvd.size()

    def gradient(operation, rows):
        """Of the outputs, weighted by their place and by this rank."""
        source = tf.ones([rows])
        with tf.GradientTape() as tape:
            tape.watch(source)
            output = operation(source)
            loss = tf.reduce_sum(output * tf.cast(tf.range(tf.size(output)) + 1, tf.float32)) * (rank + 1)
        return tape.gradient(loss, source) if tf.executing_eagerly() else tf.gradients(loss, source)[0]

    summed, gathered, spread, exchanged, scattered = run(
        lambda: [
            gradient(lambda x: hvd.allreduce(x, op=hvd.Sum), 2),
            gradient(hvd.allgather, rank + 1),
            gradient(lambda x: hvd.broadcast(x, 1), 1),
            gradient(hvd.alltoall, size),
            gradient(hvd.reducescatter, size),
        ]
    )
    mean = total() / size
    assert summed.tolist() == [total(), 2 * total()]
    assert gathered.tolist() == [mean * (sum(range(rank + 1)) + row + 1) for row in range(rank + 1)]
    assert spread.tolist() == [mean if rank == 1 else 0]
    assert exchanged.tolist() == [(rank + 1) * (each + 1) for each in range(size)]
    assert scattered.tolist() == list(range(1, size + 1))


@pytest.mark.parametrize("operation", [hvd.allreduce, hvd.allgather, hvd.alltoall, hvd.reducescatter])
def test_a_gradient_of_another_type_is_cast(operation):
    source = tf.Variable(tf.zeros(hvd.size(), tf.float64))
    with tf.GradientTape() as tape:
        output = operation(source)
    gradient = tape.gradient(output, source, tf.ones(output.shape, tf.float32))
    assert (gradient.dtype, gradient.numpy().tolist()) == (tf.float64, [1] * hvd.size())


@every_mode
def test_complex_numbers_and_the_private_allreduce(run):
    def work():
        own = tf.constant([1 + 2j], tf.complex64) * (hvd.rank() + 1)
        return hvd._allreduce(own), hvd.allreduce(tf.cast(own, tf.complex128)), hvd.broadcast(own, 1)

    expected = [total() * (1 + 2j), total() / hvd.size() * (1 + 2j), 2 + 4j]
    assert np.concatenate(run(work)) == pytest.approx(expected)


def test_tensors_from_unaligned_memory():
    array = np.frombuffer(bytearray(17), np.float32, offset=1)
    array[:] = range(4)
    assert hvd.allreduce(array).numpy().tolist() == [0, 1, 2, 3]
    assert hvd.allreduce(tf.constant(array)[1:]).numpy().tolist() == [1, 2, 3]


def test_an_error_that_is_not_a_mismatch_keeps_its_class():
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        tf.function(hvd.alltoall)(tf.zeros(hvd.size() + 1))
    assert caught.type is tf.errors.InvalidArgumentError


def test_a_tape_differentiates_through_a_function():
    function = tf.function(lambda x: hvd.allreduce(x, op=hvd.Sum) * hvd.allreduce(2 * x))
    source = tf.Variable(1.0)
    with tf.GradientTape() as tape:
        product = function(source)
    assert tape.gradient(product, source) == 4 * hvd.size()


def test_a_function_takes_any_shape_and_loops():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def grow(values):
        for _ in tf.range(2):
            values = hvd.allgather(values)
        if tf.size(values) > 0:
            values = hvd.allreduce(values, op=hvd.Sum)
        return values

    for rows in range(3):
        assert grow(tf.ones([rows])).numpy().tolist() == [hvd.size()] * rows * hvd.size() ** 2


@every_mode
def test_a_mismatch_names_the_ranks_and_the_job_goes_on(run):
    message = r"(?s)ranks disagree.*rank 1: allreduce \(average\) of float32 \[2\]"
    with pytest.raises(tf.errors.FailedPreconditionError, match=message):
        run(lambda: hvd.allreduce(tf.zeros([hvd.rank() + 1]), name="odd"))
    assert run(lambda: hvd.allreduce(1, op=hvd.Sum)) == hvd.size()


@every_mode
def test_process_sets(run):
    pair = hvd.add_process_set([1]) if hvd.size() == 2 else hvd.add_process_set([0, 2])
    try:
        assert run(lambda: hvd.process_set_included_op(pair.process_set_id)) == pair.included()
        assert run(lambda: hvd.size_op(pair.process_set_id)) == len(pair.ranks)
        if pair.included():
            assert run(lambda: hvd.allgather([hvd.rank()], process_set=pair)).tolist() == pair.ranks
    finally:
        hvd.remove_process_set(pair)


def test_join():
    sums = [int(hvd.allreduce(1, op=hvd.Sum, name="step")) for _ in range(hvd.rank() + 1)]
    assert sums == [hvd.size() - step for step in range(hvd.rank() + 1)]
    assert hvd.join() == hvd.size() - 1


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_variables(wrap):
    variables = [tf.Variable(float(hvd.rank())), tf.Variable([hvd.rank()]), tf.Variable(hvd.rank() == 1)]

    @wrap
    def spread():
        hvd.broadcast_variables(variables, root_rank=1)

    spread()
    assert [each.numpy().tolist() for each in variables] == [1, [1], True]


def test_objects():
    assert hvd.broadcast_object({"rank": hvd.rank()}, 1) == {"rank": 1}
    assert hvd.broadcast_object_fn(1)(hvd.rank()) == 1
    assert hvd.allgather_object(hvd.rank()) == list(range(hvd.size()))


@pytest.mark.parametrize("use_resource", [False, True])
def test_global_variables(use_resource):
    with tf.Graph().as_default():
        variable = tf.compat.v1.get_variable("v", initializer=float(hvd.rank()), use_resource=use_resource)
        spread = hvd.broadcast_global_variables(1)
        with one_thread_session() as session:
            session.run(spread)
            assert session.run(variable) == 1
        with tf.compat.v1.train.MonitoredTrainingSession(
            hooks=[hvd.BroadcastGlobalVariablesHook(0)]
        ) as session:
            assert session.run(variable) == 0


def test_a_session_runs_only_what_it_is_asked_for():
    def work():
        hvd.allreduce(tf.compat.v1.placeholder(tf.float32))
        return hvd.allreduce(1.0, op=hvd.Sum)

    assert in_v1_graph(work) == hvd.size()


def test_what_is_refused():
    with pytest.raises(ValueError, match="cannot be compiled by XLA; use jit_compile=False"):
        tf.function(hvd.allreduce, jit_compile=True)(tf.ones(2))
    with pytest.raises(RuntimeError, match="use broadcast_variables"):
        hvd.broadcast_global_variables(0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="a tensor of string cannot be sent"):
        hvd.allgather(["text"])
    with pytest.raises(TypeError, match="got a str, and wants an instance"):
        hvd.DistributedOptimizer("sgd")


def test_tensors_that_cannot_be_sent_are_named():
    first = tf.Variable(float(hvd.rank()))
    small = tf.Variable(tf.cast([1.0], tf.dtypes.experimental.float8_e4m3fn), trainable=False, name="small")
    with pytest.raises(tf.errors.InvalidArgumentError, match="small:0: a tensor of float8_e4m3fn cannot"):
        hvd.broadcast_variables([first, small], 0)
    assert first == hvd.rank()
    for composite in (tf.ragged.constant([[1], []]), tf.sparse.eye(2)):
        with pytest.raises((TypeError, ValueError), match=f"a {type(composite).__name__} cannot be sent"):
            hvd.allreduce(composite)


def test_a_dtensor_is_not_overwritten():
    dtensor = tf.experimental.dtensor
    layout = dtensor.Layout(["x"], dtensor.create_mesh([("x", 1)], devices=["CPU:0"]))
    variable = dtensor.DVariable(dtensor.pack([tf.ones(2)], layout), name="table")
    for use in (lambda each: hvd.broadcast_variables(each, 0), hvd.elastic.TensorFlowState):
        with pytest.raises(ValueError, match="table:0 is a DTensor's variable"):
            use([variable])
    with pytest.raises(tf.errors.InvalidArgumentError, match="a DTensor cannot be sent"):
        hvd.allreduce(variable)


def test_a_function_that_is_compiled_may_feed_a_collective():
    square = tf.function(lambda x: x * x, jit_compile=True)
    assert tf.function(lambda x: hvd.allreduce(square(x), op=hvd.Sum))(tf.constant(2.0)) == 4 * hvd.size()
