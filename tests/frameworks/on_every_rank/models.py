"""Small models, for the Keras that the variables choose."""

import numpy as np

from roundel.keras.versions import is_keras_2, keras_in_use, read, variables_of_optimizer

keras = keras_in_use()
IS_KERAS_2 = is_keras_2(keras)
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"


def compiled(optimizer, *layers, width=4, seed=0, **options):
    layers = layers or [keras.layers.Dense(3, "tanh"), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((width,)), *layers])
    random = np.random.default_rng(seed)
    model.set_weights([random.uniform(0.1, 0.5, each.shape) for each in model.get_weights()])
    model.compile(optimizer, "mse", **options)
    return model


def fit(model, x, y, epochs=3, batches=1, **options):
    """Gives the weights."""
    model.fit(x, y, batch_size=len(x) // batches, epochs=epochs, shuffle=False, verbose=0, **options)
    return model.get_weights()


def state_of(optimizer):
    return [each.copy() for each in read(variables_of_optimizer(optimizer))]
