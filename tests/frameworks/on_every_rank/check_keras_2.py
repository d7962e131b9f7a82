"""The two families of optimizers in Keras 2."""

import horovod.tensorflow as hvd_tf
import horovod.tensorflow.keras as hvd
import numpy as np
import pytest
import tensorflow as tf

from batches import X, Y, assert_close, mine
from models import compiled, fit, keras, state_of

FAMILIES = {
    "legacy": lambda: keras.optimizers.legacy.Adam(0.1, decay=0.1),
    "current": lambda: keras.optimizers.Adam(0.1, weight_decay=0.1),
}
both_families = pytest.mark.parametrize("make", FAMILIES.values(), ids=FAMILIES)


@both_families
@pytest.mark.parametrize("name", ["model.h5", "model.keras", "saved_model"])
def test_an_optimizer_comes_back_as_the_class_that_was_saved(tmp_path, make, name):
    model = compiled(hvd.DistributedOptimizer(make()))
    fit(model, mine(X), mine(Y))
    model.save(tmp_path / name)
    if make is FAMILIES["legacy"] and name == "model.keras":
        with pytest.warns(UserWarning, match="the optimizer starts afresh"):
            assert hvd.load_model(tmp_path / name).optimizer.__class__ is type(make())
        return
    loaded = hvd.load_model(tmp_path / name)
    assert loaded.optimizer.__class__ is type(make())
    assert_close(fit(loaded, mine(X), mine(Y)), fit(compiled(make()), X, Y, epochs=6))
    assert_close(state_of(loaded.optimizer), hvd.broadcast_object(state_of(loaded.optimizer)), 0)


@both_families
def test_a_tape_with_a_distributed_optimizer_reduces_once(make):
    model = compiled(hvd.DistributedOptimizer(make(), op=hvd.Sum))
    with tf.GradientTape() as tape:
        loss = tf.reduce_mean(tf.square(model(mine(X)) - mine(Y)))
    gradients = hvd_tf.DistributedGradientTape(tape).gradient(loss, model.trainable_weights)
    model.optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    assert_close(model.get_weights(), fit(compiled(make()), X, Y, epochs=1))


class OwnStep(keras.Sequential):
    def train_step(self, data):
        is_scaled = hasattr(self.optimizer, "get_scaled_loss")
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self(data[0]) - data[1]))
            loss = self.optimizer.get_scaled_loss(loss) if is_scaled else loss
        gradients = tape.gradient(loss, self.trainable_weights)
        gradients = self.optimizer.get_unscaled_gradients(gradients) if is_scaled else gradients
        self.optimizer.apply_gradients(grads_and_vars=zip(gradients, self.trainable_weights, strict=True))
        return {}


def with_own_step(optimizer):
    model = OwnStep([keras.Input([4]), *compiled("sgd").layers])
    model.compile(optimizer)
    return model


@both_families
def test_a_train_step_of_the_models_own(make):
    alone = fit(compiled(make()), X, Y)
    model = with_own_step(hvd.DistributedOptimizer(make()))
    assert_close(fit(model, mine(X), mine(Y)), alone)


@pytest.mark.parametrize("kind", [keras.optimizers.legacy.SGD, keras.optimizers.SGD])
def test_such_a_step_with_two_passes_is_skipped_by_all_on_one_ranks_overflow(kind):
    options = {"backward_passes_per_step": 2, "average_aggregated_gradients": True}
    model = with_own_step(
        keras.mixed_precision.LossScaleOptimizer(hvd.DistributedOptimizer(kind(0.1), **options))
    )
    before = model.get_weights()
    assert_close(fit(model, mine(X), mine(Y) + (np.inf if hvd.rank() == 1 else 0), 1, batches=2), before)
    assert_close(fit(model, mine(X), mine(Y), batches=2), fit(compiled(kind(0.1)), X, Y))


def test_a_batch_that_is_cut_short_leaves_the_momentum_right():
    model = compiled(hvd.DistributedOptimizer(keras.optimizers.legacy.SGD(0.1, momentum=0.5)))
    failing = keras.callbacks.LambdaCallback(on_batch_begin=lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit(model, mine(X), mine(Y), callbacks=[hvd.callbacks.LearningRateScheduleCallback(0.4, 1), failing])
    fit(model, mine(X), mine(Y), callbacks=[hvd.callbacks.LearningRateScheduleCallback(0.4, 1)])
    assert model.optimizer.momentum == 0.5


def test_in_a_v1_graph():
    alone = fit(compiled(keras.optimizers.legacy.SGD(0.1, momentum=0.9)), X, Y)
    with tf.Graph().as_default():
        model = compiled(
            hvd.DistributedOptimizer(keras.optimizers.legacy.SGD(0.1, momentum=0.9)), seed=hvd.rank()
        )
        hvd.broadcast_global_variables(0)
        callbacks = [hvd.callbacks.BroadcastGlobalVariablesCallback(0), hvd.callbacks.MetricAverageCallback()]
        assert_close(fit(model, mine(X), mine(Y), callbacks=callbacks), alone)
        assert hvd.allreduce(2.0 * hvd.rank()) == hvd.size() - 1
