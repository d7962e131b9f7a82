"""MXNet's collectives, and its training against one process on the global batch."""

import horovod.mxnet as hvd
import mxnet as mx
import numpy as np
import pytest
from mxnet import gluon, nd

from batches import X, Y, assert_close, mine
from drifting import STEPS, expecting_drift

SGD = {"learning_rate": 0.1, "momentum": 0.9}


def listed(array):
    return array.asnumpy().tolist()


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64", "float16", "float32", "float64"])
def test_allreduce(dtype):
    own, size = nd.array([1, 2], dtype=dtype), hvd.size()
    summed = hvd.allreduce(own, op=hvd.Sum, priority=1)
    assert (listed(summed), summed.dtype, listed(own)) == ([size, 2 * size], np.dtype(dtype), [1, 2])
    assert hvd.allreduce_(own, op=hvd.Sum, postscale_factor=2) is own
    assert listed(own) == [2 * size, 4 * size]


def test_an_operation_is_in_order_with_the_engines_work():
    array = nd.ones((300, 300))
    for _ in range(3):
        array = nd.dot(array, array) / 300
    reader = nd.dot(array, array) / 300
    hvd.grouped_allreduce_([array], op=hvd.Sum)
    assert (reader.max().asscalar(), array.min().asscalar()) == (1, hvd.size())


def test_the_other_collectives():
    rank, size = hvd.rank(), hvd.size()
    own = nd.array([rank])
    assert (
        listed(hvd.allgather(nd.full((rank + 1,), rank)))
        == np.repeat(range(size), range(1, size + 1)).tolist()
    )
    assert [listed(each) for each in hvd.grouped_allreduce([own * 2, own * 4])] == [
        [size - 1],
        [2 * size - 2],
    ]
    assert listed(hvd.broadcast(own, 1)) == [1]
    assert listed(hvd.alltoall(nd.arange(size))) == [rank] * size
    rows, received = hvd.alltoall(nd.full((sum(range(size)),), rank), nd.arange(size, dtype="int32"))
    assert (listed(rows), listed(received)) == (np.repeat(range(size), rank).tolist(), [rank] * size)
    assert listed(hvd.reducescatter(nd.arange(size), hvd.Sum)) == [rank * size]
    assert isinstance(hvd.allreduce(mx.np.ones(2)), mx.np.ndarray)
    assert hvd.allgather_object(hvd.broadcast_object(rank, 1)) == [1] * size


def test_the_output_of_a_convolution():
    layer = gluon.nn.Conv2D(32, 3, in_channels=32)
    layer.initialize()
    output = layer(nd.random.normal(shape=(1, 32, 5, 5)))
    mean = hvd.allreduce(output)
    assert_close([mean.asnumpy()], [np.mean(hvd.allgather_object(output.asnumpy()), 0)])


def network(seed=0):
    mx.random.seed(seed)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(3, "tanh"), gluon.nn.Dense(2))
    net.initialize(mx.init.Xavier())
    net.hybridize()
    return net


def train(net, trainer, x, y, steps=3):
    for _ in range(steps):
        with mx.autograd.record():
            loss = gluon.loss.L2Loss()(net(nd.array(x)), nd.array(y))
        loss.backward()
        trainer.step(len(x))
    return [each.data().asnumpy() for each in net.collect_params().values()]


def alone(name="sgd", options=SGD, steps=3):
    net = network()
    return train(net, gluon.Trainer(net.collect_params(), name, options), X, Y, steps)


@pytest.mark.parametrize(
    ("name", "options", "terms", "tolerance"),
    [
        ("sgd", SGD, {"gradient_predivide_factor": 2, "prefix": "first"}, 2e-5),
        ("adam", {"learning_rate": 0.1}, {"num_groups": 2}, 2e-5),
        ("sgd", SGD, {"compression": hvd.Compression.fp16}, 1e-3),
    ],
)
def test_a_trainer_with_deferred_parameters(name, options, terms, tolerance):
    net = network(seed=hvd.rank())
    hvd.broadcast_parameters(net.collect_params())
    trainer = hvd.DistributedTrainer(net.collect_params(), name, options, **terms)
    assert_close(train(net, trainer, mine(X), mine(Y)), alone(name, options), tolerance)


def test_only_the_root_has_its_parameters_and_the_blocks_numbers_differ():
    net = gluon.nn.Sequential()
    for number, width in enumerate([4, 4, 2], start=9 * hvd.rank()):
        net.add(gluon.nn.Dense(width, prefix=f"dense{number}_"))
    net.initialize()
    if hvd.rank() == 0:
        net(nd.array(X))
    hvd.broadcast_parameters(net.collect_params())
    weights = train(net, hvd.DistributedTrainer(net.collect_params(), "sgd", SGD), mine(X), mine(Y))
    assert_close(weights, hvd.broadcast_object(weights), 0)


def test_a_trainer_adopts_another_with_its_state():
    net, options = network(), SGD | {"rescale_grad": 0.5}
    plain = gluon.Trainer(net.collect_params(), "sgd", options)
    train(net, plain, X, Y)
    trainer = hvd.DistributedTrainer(net.collect_params(), plain)
    assert trainer.optimizer is plain.optimizer
    assert_close(train(net, trainer, mine(X), mine(Y)), alone("sgd", options, steps=6))


def test_an_optimizer_stays_distributed_through_a_file(tmp_path):
    net = network()
    trainer = gluon.Trainer(net.collect_params(), hvd.DistributedOptimizer(mx.optimizer.SGD(momentum=0.9)))
    trainer.set_learning_rate(0.1)
    train(net, trainer, mine(X), mine(Y))
    trainer.save_states(str(tmp_path / "states"))
    trainer.load_states(str(tmp_path / "states"))
    assert_close(train(net, trainer, mine(X), mine(Y)), alone(steps=6))


def test_a_trainer_unwraps_an_optimizer():
    net = network()
    with pytest.warns(UserWarning, match="unwraps"):
        trainer = hvd.DistributedTrainer(
            net.collect_params(), hvd.DistributedOptimizer(mx.optimizer.SGD(**SGD))
        )
    assert_close(train(net, trainer, mine(X), mine(Y)), alone())


def test_a_module():
    def fit(x, y, distribute):
        dense = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="dense")
        module = mx.mod.Module(mx.sym.LinearRegressionOutput(dense, name="softmax"))
        optimizer = distribute(mx.optimizer.Adam(0.1, rescale_grad=1 / len(x)))
        batches = mx.io.NDArrayIter(x, y, len(x))
        module.fit(
            batches, None, "mse", kvstore=None, optimizer=optimizer, initializer=mx.init.One(), num_epoch=3
        )
        return [each.asnumpy() for each in module.get_params()[0].values()]

    assert_close(fit(mine(X), mine(Y), hvd.DistributedOptimizer), fit(X, Y, lambda optimizer: optimizer))


def test_update_without_allreduce_grads():
    net = network()
    trainer = hvd.DistributedTrainer(net.collect_params(), "sgd", SGD)
    trainer.step = trainer.update
    assert_close(train(net, trainer, mine(X), mine(Y)), alone())


def test_a_parameter_that_only_some_ranks_use():
    first, second = (gluon.Parameter(name, shape=1, init="zeros") for name in ("first", "second"))
    first.initialize()
    second.initialize()
    trainer = hvd.DistributedTrainer([first, second], "sgd", {"learning_rate": hvd.size()})
    for users in ([0, 1], [1], []):
        with mx.autograd.record():
            loss = first.data() + (second.data() if hvd.rank() in users else 0)
        loss.backward()
        trainer.step(1, ignore_stale_grad=True)
    assert_close([first.data().asnumpy(), second.data().asnumpy()], [-3 * hvd.size(), -3])


@pytest.mark.parametrize("differs", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda params: hvd.DistributedTrainer(params, "sgd"),
        lambda params: gluon.Trainer(params, hvd.DistributedOptimizer(mx.optimizer.Adam())),
    ],
)
def test_weights_that_differ_are_noticed(make, differs):
    net = network()
    net(nd.array(X))
    net[1].bias.set_data(nd.full(2, differs * hvd.rank()))
    with expecting_drift(net[1].bias.name if differs else None):
        train(net, make(net.collect_params()), mine(X), mine(Y), STEPS)


def test_an_unaligned_array():
    memory = np.frombuffer(bytearray(17), np.float32, offset=1)
    memory[:] = hvd.rank()
    array = nd.from_numpy(memory)
    assert listed(hvd.broadcast_(array, 1)) == [1] * 4
    assert listed(hvd.allreduce_(array, op=hvd.Sum)) == [hvd.size()] * 4


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        (ValueError, lambda: hvd.alltoall(nd.zeros(hvd.size() + 1))),
        (ValueError, lambda: hvd.broadcast_(nd.zeros(1), hvd.size())),
        (ValueError, lambda: hvd.broadcast_object(0, hvd.size())),
        (hvd.HorovodInternalError, lambda: hvd.allgather(nd.ones((1, hvd.rank() + 1)))),
        (hvd.HorovodInternalError, lambda: hvd.reducescatter(nd.ones(hvd.rank() + 1))),
    ],
)
def test_a_failure_is_also_an_mxnet_error(kind, call):
    with pytest.raises(mx.MXNetError) as caught:
        call()
    assert isinstance(caught.value, kind)


def test_what_cannot_be_sent_is_named():
    with pytest.raises(ValueError, match="half: an array of bfloat16 cannot be sent"):
        hvd.broadcast_parameters({"half": nd.amp_cast(nd.ones(1), dtype=np.dtype([("bfloat16", np.uint16)]))})
    table = gluon.nn.Embedding(3, 2, sparse_grad=True, prefix="table_")
    table.initialize()
    with pytest.raises(ValueError, match="the gradient of table_weight is row_sparse"):
        hvd.DistributedTrainer(table.collect_params(), "sgd").step(1)


def test_what_is_refused():
    params = network().collect_params()
    trainer, call = gluon.Trainer(params, "sgd"), r"DistributedTrainer\(net.collect_params\(\), 'sgd'"
    for given in ([trainer], [params, mx.optimizer.SGD], [params, 0.1], [network(), "sgd"]):
        with pytest.raises(TypeError, match=f"DistributedTrainer got .*{call}"):
            hvd.DistributedTrainer(*given)
    with pytest.raises(ValueError, match="the Trainer has other parameters"):
        hvd.DistributedTrainer(network().collect_params(), trainer)
    with pytest.raises(TypeError, match="got a Trainer, and wants an instance"):
        hvd.DistributedOptimizer(trainer)
    with pytest.raises(ValueError, match=r"takes net\.collect_params"):
        hvd.broadcast_parameters([nd.ones(1)])
    with pytest.raises(ValueError, match="a row_sparse array cannot be sent"):
        hvd.allreduce(nd.ones((1, 1)).tostype("row_sparse"))
    with pytest.raises(hvd.HorovodInternalError, match="ranks disagree"):
        hvd.allreduce(nd.ones(hvd.rank() + 1))
