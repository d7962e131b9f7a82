"""As tests/system/workers/elastic_samples.cc, through hvd.elastic. `kind` is object, own or torch."""

import itertools
import os
import pickle
import signal
import sys
import time
from pathlib import Path

import numpy as np

settings = dict(argument.split("=") for argument in sys.argv[1:])
KIND = settings["kind"]
if KIND == "torch":
    import horovod.torch as hvd
    import torch
else:
    import horovod.numpy as hvd

SAMPLES, BATCH = 1003, 24
Path("/proc/self/comm").write_text("elastic_samples")
hvd.init()


def is_there(name):
    return name not in settings or Path(settings[name]).exists()


class OwnState(hvd.elastic.State):
    def __init__(self, **values):
        super().__init__(hvd.broadcast_object, hvd.rank)
        self.names = list(values)
        vars(self).update(values)
        self.save()

    def save(self):
        self.saved = pickle.dumps({name: getattr(self, name) for name in self.names})

    def restore(self):
        vars(self).update(pickle.loads(self.saved))

    def sync(self):
        self.save()
        self.saved = hvd.broadcast_object(self.saved)
        self.restore()


def step_in_order(state):
    """Gives the counts of the step's samples, and whether it has ended the epoch."""
    counts = np.zeros(SAMPLES, np.int64)
    counts[state.dealt : state.dealt + BATCH][hvd.rank() :: hvd.size()] = 1
    state.dealt = state.dealt + BATCH if state.dealt + BATCH < SAMPLES else 0
    return hvd.allreduce(counts, op=hvd.Sum), state.dealt == 0


def step_with_torch(state):
    """With a momentum of 1, the optimizer's state, which the first step makes, counts the samples too."""
    state.sampler.reset()
    mine = list(itertools.islice(state.sampler, 8))
    state.optimizer.zero_grad()
    state.model.weight[0, mine].sum().backward()
    state.optimizer.step()
    state.sampler.record_batch(0, 8)
    if ends_epoch := state.sampler.processed_num >= SAMPLES:
        state.padding += len(mine) * hvd.size() - len(state.sampler.remaining_indices)
        state.sampler.set_epoch(state.sampler.epoch + 1)
    return state.model.weight.grad[0].long().numpy(), ends_epoch


@hvd.elastic.run
def train(state):
    first, is_done = state.step, False
    while not is_done:
        is_asked = hvd.rank() == 0 and "ask" in settings and is_there("ask")
        time.sleep(int(settings.get("step_us", 0)) / 1e6)
        counts, ends_epoch = (step_with_torch if KIND == "torch" else step_in_order)(state)
        state.step += 1
        state.seen += counts  # In place, like the next.
        if ends_epoch:
            state.epochs.append(state.step)
            is_done = hvd.broadcast_object(is_there("until")) and len(state.epochs) >= int(
                settings.get("epochs", 0)
            )
        assert state.size == hvd.size() == int(os.environ.get("HOROVOD_SIZE", 1)) or "resumes" in settings
        state.commit() if state.step % int(
            settings.get("every", 1)
        ) == 0 or is_done else state.check_host_updates()
        if state.step == first + 1:
            print(f"running as rank {hvd.rank()} of {hvd.size()} from step {first}")
        if is_asked:
            Path("size").write_text(str(hvd.size()))
            Path(settings["ask"]).unlink()


values = {
    "seen": np.zeros(SAMPLES, np.int64),
    "epochs": [],
    "step": 0,
    "dealt": 0,
    "padding": 0,
    "size": hvd.size(),
}
if KIND == "torch":
    model = torch.nn.Linear(SAMPLES, 1, bias=False).double()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), lr=1, momentum=1), op=hvd.Sum)
    state = hvd.elastic.TorchState(
        model, optimizer, sampler=hvd.elastic.ElasticSampler(range(SAMPLES)), **values
    )
else:
    state = (OwnState if KIND == "own" else hvd.elastic.ObjectState)(**values)
state.register_reset_callbacks([lambda: setattr(state, "size", hvd.size())])

signal.signal(signal.SIGRTMIN, lambda *_: time.sleep(10_000))
signal.signal(signal.SIGRTMIN + 1, lambda *_: sys.exit(0))
signal.signal(signal.SIGRTMIN + 2, lambda *_: state.epochs.append(sys.stdin))
print(f"planned as rank {hvd.rank()} of {hvd.size()}")
while os.environ.get("ROUNDEL_ROLE") == "newcomer" and not is_there("gate"):
    time.sleep(0.01)
train(state)

epochs = len(state.epochs)
is_exact = state.seen.min() == epochs and state.seen.sum() == epochs * SAMPLES + state.padding
if KIND == "torch":
    is_exact &= np.array_equal(optimizer.state[model.weight]["momentum_buffer"][0], state.seen)
    is_exact &= torch.equal(hvd.broadcast(model.weight, 0), model.weight)
else:
    is_exact &= state.epochs == [-(-SAMPLES // BATCH) * (epoch + 1) for epoch in range(epochs)]
assert is_exact
if hvd.rank() == 0:
    print(f"epochs {epochs} exact")
