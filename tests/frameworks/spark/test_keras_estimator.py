"""KerasEstimator, against one process on the global batch."""

import shutil
from pathlib import Path

import horovod.tensorflow
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from horovod.spark.keras import KerasEstimator, KerasModel

from rows import WEIGHTS, X, Y, frame, outputs

pytestmark = pytest.mark.timeout(300)
STORED = Path(__file__).with_name("fixtures") / "keras_v1"


def estimator(tmp_path, model, optimizer, **values):
    defaults = {"loss": "mse", "feature_cols": ["vector"], "label_cols": ["y"], "partitions_per_process": 2}
    return KerasEstimator(
        store=str(tmp_path / "store"), model=model, optimizer=optimizer, **defaults | values
    )


def test_a_legacy_optimizer_stays_one_and_resumes_with_its_state(spark, tmp_path):
    """The model hands it the gradients of a plain tape."""

    class Model(tf_keras.Sequential):
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self(data[0]) - tf.cast(data[1], tf.float32)))
            self.optimizer.apply_gradients(zip(tape.gradient(loss, self.weights), self.weights, strict=True))
            return {"loss": loss}

    model = Model([tf_keras.layers.Dense(1, input_shape=[3])])
    optimizer = tf_keras.optimizers.legacy.Adam(0.1, decay=0.1)
    stage = estimator(tmp_path, model, optimizer, num_proc=2, epochs=2, run_id="run")
    stage.fit(frame(spark))
    trained = stage.setNumProc(3).fit_on_parquet(dataset_idx=0)
    model.compile(optimizer, "mse")
    history = model.fit(X, Y, epochs=4, verbose=0).history
    np.testing.assert_allclose(trained.getHistory()["loss"], history["loss"], atol=1e-5)
    np.testing.assert_allclose(outputs(trained.transform(frame(spark).coalesce(1))), model(X), atol=1e-5)


def test_a_train_step_that_goes_around_the_optimizer_is_refused(spark, tmp_path):
    class Model(keras.Sequential):
        def train_step(self, data):
            self.weights[1].assign_add(1e-4 * keras.ops.cast(data[1][0], "float32"))
            return {}

    model = Model([keras.Input([3]), keras.layers.Dense(1, name="last")])
    stage = estimator(tmp_path, model, "sgd", num_proc=2, run_id="run")
    with pytest.raises(RuntimeError, match=r"different models: \S*last/bias is not the same"):
        stage.fit(frame(spark))
    assert not (tmp_path / "store" / "runs").exists()


def test_keras_3_with_two_outputs_and_objects_of_its_own(spark, tmp_path):
    def halve(x):
        return x / 2

    def build():
        inputs = [keras.Input([3]), keras.Input([1])]
        joined = keras.layers.Concatenate()(inputs)
        dense = [keras.layers.Dense(width, halve, kernel_initializer="ones")(joined) for width in (1, 3)]
        return keras.Model(inputs, dense)

    terms = {"loss": [keras.losses.Huber(0.5), "mse"], "loss_weights": [1, 2]}
    stage = estimator(
        tmp_path,
        build(),
        keras.optimizers.Adam(0.1),
        num_proc=2,
        epochs=3,
        feature_cols=["vector", "a"],
        label_cols=["y", "vector"],
        validation="late",
        sample_weight_col="weight",
        custom_objects={"halve": halve},
        checkpoint_callback=keras.callbacks.ModelCheckpoint(
            tmp_path / "worst-{epoch}.keras", mode="max", save_best_only=True
        ),
        **terms,
    )
    stage.fit(frame(spark)).save(f"{tmp_path}/fitted")
    trained, model = KerasModel.load(f"{tmp_path}/fitted"), build()
    model.compile(keras.optimizers.Adam(0.1), **terms)
    early, late = (([X[r], X[r, :1]], [Y[r], X[r]], [WEIGHTS[r]] * 2) for r in (slice(6), slice(6, None)))
    history = model.fit(*early[:2], sample_weight=early[2], validation_data=late, verbose=0).history
    assert len(trained.getHistory()["val_loss"]) == 3
    assert trained.getHistory()["val_loss"][0] == pytest.approx(history["val_loss"][0], abs=1e-5)
    transformed = trained.transform(frame(spark).coalesce(1)).cache()
    assert transformed.dtypes[-2:] == [("y__output", "double"), ("vector__output", "vector")]
    for name, expected in zip(["y__output", "vector__output"], model([X, X[:, :1]]), strict=True):
        np.testing.assert_allclose(outputs(transformed, name), expected, atol=1e-5)


def adapted_model():
    scaling = keras.layers.Normalization()
    scaling.adapt(3 * X + 1)
    model = keras.Sequential([scaling, keras.layers.Dense(1, kernel_initializer="ones")])
    model.compile(keras.optimizers.Adam(0.1), "mse", loss_weights=[2], metrics=["mae"])
    return model


def test_what_the_first_release_has_stored_resumes_on_torch_at_another_rate(spark, tmp_path):
    """The files are from 2 epochs of adapted_model() with run_id="run"."""
    model = adapted_model()
    model.fit(X, Y, epochs=2, verbose=0)
    np.testing.assert_allclose(KerasModel.load(str(STORED / "model")).getModel()(X), model(X), atol=1e-5)

    shutil.copytree(STORED / "runs", tmp_path / "store" / "runs")
    terms = {"validation": "late", "val_batch_size": 2, "backend_env": {"KERAS_BACKEND": "torch"}}
    stage = estimator(tmp_path, adapted_model(), keras.optimizers.Adam(0.0), loss=None, run_id="run", **terms)
    history = stage.setParams(num_proc=1, epochs=3).fit(frame(spark)).getHistory()
    loss, error = model.evaluate(X[6:], Y[6:], verbose=0)
    assert len(history["loss"]) == 5
    np.testing.assert_allclose(
        [history["val_loss"], history["val_mae"]], [[loss] * 3, [error] * 3], rtol=1e-5
    )


def test_an_estimator_that_the_first_release_has_saved_opens_whole(spark):
    stage = KerasEstimator.load(str(STORED / "estimator"))
    np.testing.assert_allclose(stage.getModel()(X), adapted_model()(X), atol=1e-5)
    assert stage.getOptimizer().get_config()["beta_1"] == 0.5
    assert (stage.getLoss().get_config()["delta"], stage.getCallbacks()[0].patience) == (2, 7)
    assert stage.getGradientCompression() is horovod.tensorflow.Compression.fp16
    assert stage.getStore().get_train_data_path() == "memory://store/rows"
    assert (stage.getNumProc(), stage.getBackendEnv()) == (2, {"A": "b"})


def test_an_optimizer_of_the_other_keras_is_refused(tmp_path):
    with pytest.raises(TypeError, match=r"from the model's Keras, such as keras\.optimizers"):
        estimator(tmp_path, keras.Sequential(), tf_keras.optimizers.SGD()).fit_on_parquet()
