"""An elastic Keras program in Horovod's manner, for either back end.

horovodrun -np 2 python train_keras.py
KERAS_BACKEND=torch roundel run -np 4 --min-np 2 -H a:2,b:2 python train_keras.py
"""

import argparse

import horovod.keras as hvd
import keras

import fashion_mnist

parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

hvd.init()
if keras.backend.backend() == "torch":
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(hvd.local_rank())
else:
    import tensorflow as tf

    if gpus := tf.config.list_physical_devices("GPU"):
        tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")

model = keras.Sequential([keras.Input([784]), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)])
model.compile(
    hvd.DistributedOptimizer(keras.optimizers.Adam(1e-3)),
    keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    metrics=["accuracy"],
)


def train(state: hvd.elastic.KerasState) -> None:
    model.fit(
        *fashion_mnist.share(hvd.rank(), hvd.size()),
        batch_size=64,
        epochs=options.epochs - state.epoch,
        callbacks=[
            hvd.callbacks.MetricAverageCallback(),
            hvd.elastic.UpdateEpochStateCallback(state),
            hvd.elastic.UpdateBatchStateCallback(state),
            hvd.elastic.CommitStateCallback(state, batches_per_commit=10),
        ],
        verbose=2 if hvd.rank() == 0 else 0,
    )


hvd.elastic.run(train)(hvd.elastic.KerasState(model, epoch=0, batch=0))
if hvd.rank() == 0:
    print(f"test accuracy: {model.evaluate(*fashion_mnist.load('t10k'), batch_size=1000, verbose=0)[1]:.3f}")
