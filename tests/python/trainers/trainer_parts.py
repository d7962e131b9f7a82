"""What the two trainers' workers share: settings, a GPT-2, its data, and kills at given moments.

A worker takes words such as `model=distilgpt2 kills=backward:2:0,validation:4:1`. A kill is MOMENT:STEP:RANK,
where STEP counts the finished optimizer steps, and happens once in a folder. For each word of `runs`, rank 0
writes RUN.pt with the weights and all else that must be the same.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook
from transformers import GPT2Config, GPT2LMHeadModel

import roundel.distributed as rd

DEFAULTS = {
    "runs": "elastic,plain",
    "model": "tiny",
    "kills": "",
    "samples": 22,
    "batch": 2,
    "accumulate": 1,
    "epochs": 2,
    "every": 1,
    "dropout": 0.1,
    "loaders": 0,  # Persistent workers of the DataLoader.
    "augments": 0,
    "saves": 1,
    "patience": 100,
    "bf16": 0,
    "backend": "roundel",  # Of Hugging Face's Trainer.
    "before": 0,  # Evaluates before training.
    "resume": "",  # One of the trainer's own checkpoints.
    "signal": "SIGKILL",  # Of the kills.
    "handles": 0,  # The program has a handler of SIGTERM, which asks the trainer to stop.
    "stop": -1,  # The step after which a callback stops the training, as for a time limit.
    "pause": -1,  # The step after which the workers say so, and go on slowly.
    "halves": 0,  # The parameters are bfloat16, and the optimizer's state is float32.
    "tracks": 0,  # Hugging Face reports to a stand-in for Weights & Biases.
    "hours": 0,  # Lightning's max_time, of which each step takes one.
    "averages": "",  # Lightning's EMA, by "step" or "epoch".
    "adapts": 0,  # Lightning makes a frozen backbone in configure_model(), and leaves it out of checkpoints.
}
given = dict(word.split("=", 1) for word in sys.argv[1:])
settings = argparse.Namespace(
    **{name: type(value)(given.pop(name, value)) for name, value in DEFAULTS.items()}
)
assert not given, given
torch.set_num_threads(1)


class Killer:
    def __init__(self):
        self.step = None  # A function, while the elastic run is on.
        register_optimizer_step_post_hook(lambda *_: self.at("update"))
        commit = rd.State.commit
        rd.State.commit = lambda state: (self.at("commit", delay=0.001), commit(state))

    def at(self, moment, delay=0):
        if self.step is None:
            return
        name = f"{moment}:{self.step()}:{dist.get_rank()}"
        if name in settings.kills.split(",") and not os.path.exists(f"killed-{name}"):
            open(f"killed-{name}", "x").close()
            if delay:
                threading.Timer(delay, signal.raise_signal, [signal.SIGKILL]).start()
            else:
                signal.raise_signal(signal.Signals[settings.signal])

    def watch(self, network):
        def after(block, _, output):
            if self.step and 0 <= settings.pause <= self.step():
                print("pausing", flush=True)
                time.sleep(0.2)
            self.at("forward" if block.training else "validation")
            if output.requires_grad:
                output.register_hook(lambda _: self.at("backward"))

        network.transformer.h[1].mlp.register_forward_hook(after)


killer = Killer()
signals = []
if settings.handles:
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))


def network():
    torch.manual_seed(0)
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), settings.dropout)
    if settings.model == "tiny":
        sizes = {"vocab_size": 64, "n_positions": 8, "n_embd": 16, "n_layer": 2, "n_head": 2}
        made = GPT2LMHeadModel(GPT2Config(**sizes, **dropouts, bos_token_id=0, eos_token_id=0))
    else:
        made = GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", **dropouts)
        made.get_input_embeddings().requires_grad_(False)  # Half of the time and memory.
    killer.watch(made)
    return made.train().to(torch.bfloat16 if settings.halves else torch.float32)


class MasterWeights(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 1e-2})

    def step(self, closure=None):
        loss = closure and closure()
        for group in self.param_groups:
            for each in group["params"]:
                master = self.state[each].setdefault("master", each.detach().float())
                each.detach().copy_(master.sub_(each.grad.float(), alpha=group["lr"]))
        return loss


class Sequences(torch.utils.data.Dataset):
    def __init__(self, count, seed, augments=False):
        self.tokens = torch.randint(64, (count, 8), generator=torch.Generator().manual_seed(seed))
        self.augments = augments

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, index):
        tokens = self.tokens[index].clone()
        if self.augments:
            tokens[random.randrange(8)] = torch.randint(64, ())
        return {"input_ids": tokens, "labels": tokens}


def datasets():
    return Sequences(settings.samples, 1, settings.augments), Sequences(4, 2)


@contextlib.contextmanager
def kills(run, step):
    killer.step = step if run == "elastic" else None
    yield
    killer.step = None


def report(run, network, **results):
    """Each rank must have the same weights."""
    weights = {name: each.detach() for name, each in network.named_parameters() if each.requires_grad}
    sums = [None] * dist.get_world_size()
    dist.all_gather_object(sums, [each.view(torch.int32).sum().item() for each in weights.values()])
    assert sums == [sums[0]] * len(sums)
    if dist.get_rank() == 0:
        files = sorted(
            os.path.join(folder, name)[len(run) :] for folder, _, names in os.walk(run) for name in names
        )
        torch.save({"weights": weights, "files": files, **results}, f"{run}.pt")
