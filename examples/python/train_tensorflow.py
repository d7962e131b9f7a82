"""A training loop of TensorFlow in Horovod's manner.

horovodrun -np 2 python train_tensorflow.py
"""

import argparse

import horovod.tensorflow as hvd
import keras
import tensorflow as tf

import fashion_mnist

parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

hvd.init()
if gpus := tf.config.list_physical_devices("GPU"):
    tf.config.set_visible_devices(gpus[hvd.local_rank()], "GPU")
model = keras.Sequential([keras.Input([784]), keras.layers.Dense(256, "relu"), keras.layers.Dense(10)])
optimizer = keras.optimizers.Adam(1e-3)
loss_of = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
hvd.broadcast_variables(model.variables, root_rank=0)


def step(images: tf.Tensor, labels: tf.Tensor) -> None:
    with tf.GradientTape() as tape:
        loss = loss_of(labels, model(images, training=True))
    gradients = hvd.DistributedGradientTape(tape).gradient(loss, model.trainable_variables)
    optimizer.apply(gradients, model.trainable_variables)


traced_step = tf.function(step)
data = tf.data.Dataset.from_tensor_slices(fashion_mnist.share(hvd.rank(), hvd.size()))
for batch in data.shuffle(10_000).batch(64).repeat(options.epochs):
    traced_step(*batch)
if hvd.rank() == 0:
    images, labels = fashion_mnist.load("t10k")
    print(f"test accuracy: {(model(images).numpy().argmax(1) == labels).mean():.3f}")
