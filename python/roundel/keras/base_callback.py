"""A callback that both Keras 3 and Keras 2 take, since a program may import its Keras after Roundel."""

from typing import Any

from roundel.keras.versions import keras_in_use

stock: Any = keras_in_use().callbacks


class Callback(stock.Callback):
    # Keras 2 asks these.
    def _implements_train_batch_hooks(self) -> bool:
        return True

    def _implements_test_batch_hooks(self) -> bool:
        return True

    def _implements_predict_batch_hooks(self) -> bool:
        return True
