"""A Gluon program in Horovod's manner.

horovodrun -np 2 python train_mxnet.py
"""

import argparse

import horovod.mxnet as hvd
import mxnet as mx
from mxnet import gluon

import fashion_mnist

parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()

hvd.init()
device = mx.gpu(hvd.local_rank()) if mx.context.num_gpus() else mx.cpu()
net = gluon.nn.HybridSequential()
net.add(gluon.nn.Dense(256, "relu"), gluon.nn.Dense(10))
net.initialize(mx.init.Xavier(), device)
net.hybridize()
hvd.broadcast_parameters(net.collect_params(), root_rank=0)
trainer = hvd.DistributedTrainer(net.collect_params(), "adam", {"learning_rate": 1e-3})
loss_of = gluon.loss.SoftmaxCrossEntropyLoss()

data = gluon.data.ArrayDataset(*fashion_mnist.share(hvd.rank(), hvd.size()))
for _ in range(options.epochs):
    for images, labels in gluon.data.DataLoader(data, 64, shuffle=True):
        with mx.autograd.record():
            loss = loss_of(net(images.as_in_context(device)), labels.astype("float32").as_in_context(device))
        loss.backward()
        trainer.step(len(labels))
if hvd.rank() == 0:
    images, labels = fashion_mnist.load("t10k")
    print(f"test accuracy: {(net(mx.nd.array(images, device)).asnumpy().argmax(1) == labels).mean():.3f}")
