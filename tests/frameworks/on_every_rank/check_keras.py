"""What holds for every Keras, against one process on the global batch."""

import importlib

import horovod.keras as hvd
import numpy as np
import pytest

from batches import IDS, X, Y, assert_close, mine
from drifting import STEPS, expecting_drift
from models import IS_KERAS_2, ON_TENSORFLOW, compiled, fit, keras, state_of
from roundel.keras import versions

SGD, Adam = keras.optimizers.SGD, keras.optimizers.Adam
if ON_TENSORFLOW:
    hvd_tf = importlib.import_module("horovod.tensorflow")
    hvd_tf_keras = importlib.import_module("horovod.tensorflow.keras")


class Own(SGD):
    pass


@pytest.mark.parametrize(
    ("make", "options"),
    [(lambda: SGD(0.1, momentum=0.9, clipnorm=0.1), {"run_eagerly": True}), (lambda: Adam(0.1), {})],
)
def test_fit(make, options):
    optimizer = hvd.DistributedOptimizer(make())
    assert isinstance(optimizer, type(make()))
    assert_close(fit(compiled(optimizer, **options), mine(X), mine(Y)), fit(compiled(make()), X, Y))


def test_several_passes_to_a_step():
    options = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    model = compiled((hvd_tf_keras if ON_TENSORFLOW else hvd).DistributedOptimizer(SGD(0.1, 0.9), **options))
    assert_close(fit(model, mine(X), mine(Y), batches=2), fit(compiled(SGD(0.1, 0.9)), X, Y))
    assert versions.read([model.optimizer.iterations]) == [6]


def test_an_embedding():
    def train(optimizer, ids, y):
        return fit(compiled(optimizer, keras.layers.Embedding(7, 1), keras.layers.Flatten(), width=2), ids, y)

    assert_close(train(hvd.DistributedOptimizer(SGD(0.5)), mine(IDS), mine(Y)), train(SGD(0.5), IDS, Y))


@pytest.mark.parametrize("make", [SGD, keras.optimizers.legacy.SGD] if IS_KERAS_2 else [SGD])
def test_local_layers(make):
    shared, local = keras.layers.Dense(3), keras.layers.Dense(2)
    optimizer = hvd.PartialDistributedOptimizer(make(0.1, 0.5), local_layers=local)
    model, callbacks = compiled(optimizer, shared, local), [hvd.callbacks.BroadcastGlobalVariablesCallback(0)]
    with expecting_drift(None):
        fit(model, mine(X), mine(Y), STEPS)
    weights = fit(model, mine(X), mine(Y), 1, callbacks=callbacks)
    first, second, *_ = hvd.allgather_object(weights + state_of(model.optimizer)[-4:])  # The momenta.
    assert list(map(np.array_equal, first, second)) == [True, True, False, False] * 2


def test_weights_that_differ_are_noticed_unless_their_broadcast_is_yet_to_come():
    optimizer = hvd.DistributedOptimizer(SGD(0.01, weight_decay=0.1))
    model = compiled(optimizer, keras.layers.Dense(2), seed=hvd.rank(), steps_per_execution=STEPS)
    x, y, kernel = np.tile(mine(X), (STEPS, 1)), np.tile(mine(Y), (STEPS, 1)), model.weights[0]
    start = model.get_weights()
    # The traced function keeps its count, so the model is compiled again.
    with expecting_drift(getattr(kernel, "path", kernel.name)):
        fit(model, x, y, 1, STEPS)
    model.set_weights(start)
    model.compile(optimizer, "mse", steps_per_execution=STEPS)
    with expecting_drift(None):
        fit(model, x, y, 2, STEPS, callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0)])


def test_one_ranks_overflow_skips_the_step_on_all():
    scaling = keras.mixed_precision.LossScaleOptimizer
    model = compiled(hvd.DistributedOptimizer(scaling(SGD(0.1))))
    before = model.get_weights()
    assert_close(fit(model, mine(X), mine(Y) + (np.inf if hvd.rank() == 1 else 0), epochs=1), before)
    assert_close(fit(model, mine(X), mine(Y)), fit(compiled(SGD(0.1)), X, Y))


def test_the_broadcast_and_the_metrics():
    model = compiled(hvd.DistributedOptimizer(Adam(0.1 + hvd.rank())), seed=hvd.rank())
    local, own, seen = model.weights[-1], [], []
    callbacks = [
        hvd.callbacks.BroadcastGlobalVariablesCallback(0, local_variables=[local]),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: own.append(logs["loss"])),
        hvd.callbacks.MetricAverageCallback(),
        keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: seen.append(logs["loss"])),
    ]
    *shared, last = fit(model, mine(X), mine(Y), callbacks=callbacks)
    shared += state_of(model.optimizer)[:-2]  # Without the moments of the local one.
    assert_close(shared, hvd.broadcast_object(shared), 0)
    assert np.array_equal(last, hvd.broadcast_object(last)) == (hvd.rank() == 0)
    assert_close(seen, np.mean(hvd.allgather_object(own), 0))


def rates_under(*callbacks):
    model, rates = compiled(hvd.DistributedOptimizer(SGD(1.0))), []
    watch = keras.callbacks.LambdaCallback()
    watch.on_train_batch_end = lambda *_, **__: rates.append(
        float(versions.read([model.optimizer.learning_rate])[0])
    )
    fit(model, mine(X), mine(Y), epochs=4, batches=2, callbacks=[*callbacks, watch])
    assert model.history.history["lr"][-1] == rates[-1]
    return rates


def test_learning_rates():
    warmup = hvd.callbacks.LearningRateWarmupCallback(0.1, warmup_epochs=2)
    schedule = hvd.callbacks.LearningRateScheduleCallback(0.2, 0.5, start_epoch=2)
    rising = [0.1 * (1 + step / 4 * (hvd.size() - 1)) / hvd.size() for step in range(1, 5)]
    assert_close(rates_under(warmup, schedule), [*rising, 0.2, 0.2, 0.1, 0.1])


def test_momentum_is_corrected_as_if_the_rate_were_outside_the_velocity():
    def train(rate, epochs, *callbacks):
        model = compiled(hvd.DistributedOptimizer(SGD(rate, momentum=0.9)))
        return fit(model, mine(X), mine(Y), epochs, callbacks=list(callbacks))

    halving = hvd.callbacks.LearningRateScheduleCallback(0.1, 0.5)
    midway = [(one + two) / 2 for one, two in zip(train(0.1, 1), train(0.1, 2), strict=True)]
    assert_close(train(0.1, 2, halving), midway)


def test_the_best_model_is_kept(tmp_path):
    model, best = (
        compiled(hvd.DistributedOptimizer(SGD(0.1))),
        hvd.callbacks.BestModelCheckpoint("loss", mode="max"),
    )
    with pytest.raises(ValueError, match="set its `filepath`"):
        fit(model, mine(X), mine(Y), callbacks=[best])
    best.filepath = str(tmp_path / "best.keras")
    fit(model, mine(X), mine(Y), callbacks=[hvd.callbacks.MetricAverageCallback(), best])
    assert_close(
        keras.models.load_model(best.filepath).get_weights(), fit(compiled(SGD(0.1)), X, Y, epochs=1)
    )


@pytest.mark.parametrize("make", [lambda: Adam(0.1), lambda: Own(0.1, momentum=0.9)])
def test_a_loaded_model_trains_on_as_it_would_have(tmp_path, make):
    model = compiled(hvd.DistributedOptimizer(make()))
    fit(model, mine(X), mine(Y))
    model.save(tmp_path / "model.keras")
    loaded = hvd.load_model(tmp_path / "model.keras", custom_optimizers=[Own])
    assert loaded.optimizer.__class__ is type(make())
    assert_close(fit(loaded, mine(X), mine(Y)), fit(compiled(make()), X, Y, epochs=6))


def test_values():
    results = [
        hvd.allreduce(2.0 * hvd.rank()),
        hvd.allgather([hvd.rank()]),
        hvd.allreduce(np.array(2**40), op=hvd.Sum),
        hvd.broadcast(np.float32(hvd.rank()), 1),
        hvd.reducescatter(np.ones(hvd.size()), op=hvd.Sum),
    ]
    assert [each.numpy().tolist() for each in results] == [
        hvd.size() - 1,
        list(range(hvd.size())),
        hvd.size() * 2**40,
        1,
        [hvd.size()],
    ]


def test_a_state_goes_back_to_before_the_optimizer_was_built():
    model = compiled(hvd.DistributedOptimizer(Adam(0.1)))
    state = hvd.elastic.KerasState(model, epoch=0)
    first = fit(model, mine(X), mine(Y), callbacks=[hvd.elastic.UpdateEpochStateCallback(state)])
    assert state.epoch == 3
    state.restore()
    assert state.epoch == 0
    assert_close(fit(model, mine(X), mine(Y)), first, 0)


def test_a_resumed_epoch_is_shorter():
    model, batches = compiled(hvd.DistributedOptimizer(SGD(0.1))), []
    state = hvd.elastic.KerasState(model, batch=1)
    watch = keras.callbacks.LambdaCallback()
    watch.on_train_batch_end = lambda *_, **__: batches.append(state.batch)
    fit(model, mine(X), mine(Y), 2, 2, callbacks=[hvd.elastic.UpdateBatchStateCallback(state), watch])
    assert (batches, state.batch) == ([2, 1, 2], 0)


def test_a_warmup_follows_the_length_of_each_fits_epochs():
    warmup = hvd.callbacks.LearningRateWarmupCallback(0.1, warmup_epochs=4)
    fit(compiled(hvd.DistributedOptimizer(SGD(1.0))), mine(X), mine(Y), 1, callbacks=[warmup])
    assert rates_under(warmup) == rates_under(hvd.callbacks.LearningRateWarmupCallback(0.1, warmup_epochs=4))


def test_an_optimizer_from_a_distributed_ones_config_is_distributed():
    first = hvd.DistributedOptimizer(SGD(0.1))
    assert_close(
        fit(compiled(first.from_config(first.get_config())), mine(X), mine(Y)), fit(compiled(SGD(0.1)), X, Y)
    )


def test_an_h5_file(tmp_path):
    model = compiled(hvd.DistributedOptimizer(Adam(0.1)))
    fit(model, mine(X), mine(Y))
    model.save(tmp_path / "model.h5")
    loaded = hvd.load_model(tmp_path / "model.h5", custom_objects={"mse": keras.losses.MeanSquaredError()})
    assert_close(fit(loaded, mine(X), mine(Y)), fit(compiled(Adam(0.1)), X, Y, epochs=6))


def test_a_state_keeps_further_objects_in_place_and_builds_an_optimizer_for_its_own_weights():
    def make():
        model, other = compiled(SGD()), compiled(hvd.DistributedOptimizer(Adam(0.1)))
        other.layers[0].trainable = False
        other.compile(other.optimizer, "mse")
        return hvd.elastic.KerasState(model, other=other, second=other.optimizer, bias=other.weights[-1])

    state = make()
    other = state.other
    first = fit(other, mine(X), mine(Y))
    state.restore()
    assert (state.other, state.second) == (other, other.optimizer)
    assert_close(fit(other, mine(X), mine(Y)), first, 0)
    state = state if hvd.rank() == 0 else make()
    state.sync()
    assert_close(state_of(state.second), state_of(other.optimizer), 0)


def test_no_commit_has_an_epoch_with_no_batch_left():
    model, commits = compiled(hvd.DistributedOptimizer(SGD(0.1))), []
    state = hvd.elastic.KerasState(model, batch=0)
    state.commit = lambda: commits.append(state.batch)
    callbacks = [hvd.elastic.UpdateBatchStateCallback(state), hvd.elastic.CommitStateCallback(state)]
    fit(model, mine(X), mine(Y), 2, 2, callbacks=callbacks)
    assert commits == [1, 0, 1, 0]


def test_what_is_refused():
    with pytest.raises(TypeError, match="got the class SGD, and wants an instance"):
        hvd.DistributedOptimizer(SGD)
    with pytest.raises(ValueError, match="op=Average or op=Sum"):
        hvd.DistributedOptimizer(SGD(), op=hvd.Adasum)
    with pytest.raises(ValueError, match="must be variables, not a str"):
        hvd.callbacks.BroadcastGlobalVariablesCallback(0, local_variables=["name"])
    with pytest.raises(ValueError, match=r"call model\.build"):
        hvd.elastic.KerasState(keras.Sequential([keras.layers.Dense(1)]))


if ON_TENSORFLOW:

    def test_batch_normalisation(tmp_path):
        model = compiled(
            hvd.DistributedOptimizer(SGD(0.1)), keras.layers.Dense(2), hvd_tf.SyncBatchNormalization()
        )
        alone = compiled(SGD(0.1), keras.layers.Dense(2), keras.layers.BatchNormalization())
        assert_close(fit(model, mine(X), mine(Y)), fit(alone, X, Y))
        model.save(tmp_path / "model.keras")
        assert isinstance(hvd.load_model(tmp_path / "model.keras").layers[-1], hvd_tf.SyncBatchNormalization)

    def test_xla_is_refused():
        with pytest.raises(ValueError, match="use jit_compile=False"):
            fit(compiled(hvd.DistributedOptimizer(SGD()), jit_compile=True), mine(X), mine(Y))


if not ON_TENSORFLOW:

    def test_ranks_that_use_different_variables_get_a_mismatch():
        variables, gradients = [keras.Variable([0.0]), keras.Variable([0.0])], [None, None]
        gradients[hvd.rank() % 2] = keras.ops.ones(1)
        with pytest.raises(RuntimeError, match="must have gradients for the same variables"):
            hvd.DistributedOptimizer(SGD()).apply(gradients, variables)

    def test_a_shard_is_not_overwritten():
        model = compiled(hvd.DistributedOptimizer(SGD()))
        model.weights[1].value._is_flat_param = True  # As FSDP marks one.
        message = f"{model.weights[1].path} holds one rank's shard"
        with pytest.raises(ValueError, match=message):
            fit(model, mine(X), mine(Y), callbacks=[hvd.callbacks.BroadcastGlobalVariablesCallback(0)])
        with pytest.raises(ValueError, match=message):
            hvd.elastic.KerasState(model)


if ON_TENSORFLOW and not IS_KERAS_2:
    import tensorflow as tf

    @pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
    def test_what_a_tape_has_given_is_not_reduced_again(wrap):
        variable, optimizer = keras.Variable(0.0), hvd.DistributedOptimizer(SGD(1.0), op=hvd.Sum)
        optimizer.build([variable])

        def gradient(distribute):
            with tf.GradientTape() as tape:
                loss = variable * (hvd.rank() + 1.0)
            return distribute(tape).gradient(loss, [variable])

        @wrap
        def step(distribute):
            gradients = gradient(distribute)
            optimizer.apply([2 * gradients[0]], [variable])

        step(hvd_tf.DistributedGradientTape)
        assert variable.numpy() == -(hvd.size() + 1)
        gradient(hvd_tf.DistributedGradientTape)  # Only for a look.
        step(lambda tape: tape)
        assert variable.numpy() == -((hvd.size() + 1) ** 2)

    def test_xla_is_not_chosen_on_a_host_with_a_gpu(monkeypatch):
        monkeypatch.setattr(
            tf.config, "list_physical_devices", lambda *_: [tf.config.PhysicalDevice("0", "GPU")]
        )
        assert compiled(SGD(), jit_compile="auto").jit_compile is False
        assert keras.Model._resolve_auto_jit_compile.__wrapped__(compiled(SGD()))
