"""An elastic PyTorch program in Horovod's manner.

horovodrun -np 2 python train_torch.py
roundel run -np 4 --min-np 2 -H a:2,b:2 python train_torch.py
"""

import argparse

import horovod.torch as hvd
import torch
from torch.utils.data import DataLoader

import torch_parts

parser = argparse.ArgumentParser(description="Trains a small network on Fashion-MNIST.")
parser.add_argument("--epochs", type=int, default=3)
parser.add_argument("--batch-size", type=int, default=64, help="on each worker")
options = parser.parse_args()

hvd.init()
device = torch.device("cuda", hvd.local_rank()) if torch.cuda.is_available() else torch.device("cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
torch.manual_seed(0)
model = torch_parts.network().to(device)
optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters(), lr=1e-3), model.named_parameters())
data = torch_parts.load("train")
sampler = hvd.elastic.ElasticSampler(data)


def train(state: hvd.elastic.TorchState) -> None:
    while sampler.epoch < options.epochs:
        for batch, (images, labels) in enumerate(DataLoader(data, options.batch_size, sampler=sampler)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images.to(device)), labels.to(device)).backward()
            optimizer.step()
            sampler.record_batch(batch, options.batch_size)
            if batch % 10 == 0:
                state.commit()
        sampler.set_epoch(sampler.epoch + 1)
        state.commit()
        if hvd.rank() == 0:
            print(f"epoch {sampler.epoch} is done, on {hvd.size()} workers")


hvd.elastic.run(train)(hvd.elastic.TorchState(model, optimizer, sampler=sampler))
if hvd.rank() == 0:
    images, labels = torch_parts.load("t10k").tensors
    print(f"test accuracy: {(model(images.to(device)).argmax(1).cpu() == labels).float().mean():.3f}")
