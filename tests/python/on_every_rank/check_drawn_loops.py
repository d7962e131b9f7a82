"""A differential test: training loops drawn from a seed must do what one process does with the global batch.

ROUNDEL_TEST_LOOPS=2000 draws more of them.
"""

import contextlib
import os
import random
from dataclasses import astuple, dataclass, fields

import horovod.torch as hvd
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

SEEDS = range(int(os.environ.get("ROUNDEL_TEST_LOOPS", "60")))
# Enough for one check for drift.
STEPS, ROWS, WORDS, WIDTH = 9, 3, 11, 6

# With a large epsilon, the adaptive ones do not hide a wrong scale of the gradients.
OPTIMIZERS = {
    "sgd": lambda groups: optim.SGD(groups, 0.1, momentum=0.8, nesterov=True, weight_decay=0.01),
    "foreach": lambda groups: optim.SGD(groups, 0.1, momentum=0.8, nesterov=True, foreach=True),
    "adam": lambda groups: optim.Adam(groups, 0.05, eps=0.1, amsgrad=True),
    "fused": lambda groups: optim.AdamW(groups, 0.05, eps=0.1, fused=True),
    "rmsprop": lambda groups: optim.RMSprop(groups, 0.02, eps=0.1, momentum=0.5),
}
SCHEDULERS = {
    "step": lambda optimizer: lr_scheduler.StepLR(optimizer, 3, 0.5),
    "warm-up": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / 4)),
    "one cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, STEPS + 1),
    "plateau": lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0),
}
CLIPS = {
    "norm": lambda parameters: nn.utils.clip_grad_norm_(parameters, 0.3),
    "value": lambda parameters: nn.utils.clip_grad_value_(parameters, 0.05),
}
MASKS = {
    "in place": lambda weight, mask: weight.grad.mul_(mask),
    "assigned": lambda weight, mask: setattr(weight, "grad", weight.grad * mask),
    "data in place": lambda weight, mask: weight.grad.data.mul_(mask),
    "data indexed": lambda weight, mask: weight.grad.data.__setitem__(~mask, 0),
    "data assigned": lambda weight, mask: setattr(weight.grad, "data", weight.grad.data * mask),
    "data foreach": lambda weight, mask: torch._foreach_mul_([weight.grad.data], [mask]),
    "numpy": lambda weight, mask: weight.grad.numpy().__imul__(mask.numpy()),
    "weights": lambda weight, mask: weight.data.mul_(mask),
}


@dataclass(frozen=True)
class Loop:
    """Each field is drawn from its default."""

    passes: int = (1, 2, 3)
    short_window: bool = (False, True)
    clip: str = (None, *CLIPS)
    mask: str = (None, *MASKS)
    masks_late: bool = (False, True)
    frozen: range = (range(0), range(STEPS), range(3), range(4, STEPS), range(2, 5))
    tied: bool = (False, True)
    optimizer: str = tuple(OPTIMIZERS)
    second_optimizer: str = (None, None, *OPTIMIZERS)
    scheduler: str = (None, *SCHEDULERS)
    schedules_wrapped: bool = (False, True)
    autocast: bool = (False, False, True)
    scaler: str = (None, None, "step alone", "unscale first", "synchronize first")
    set_to_none: bool = (False, True)
    groups: int = (None, 2)

    @classmethod
    def draw(cls, seed):
        generator = random.Random(seed)
        return cls(*(generator.choice(field.default) for field in fields(cls)))


class Model(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.first = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)
        self.second = nn.Linear(WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, WORDS)
        if tied:
            self.head.weight = self.words.weight

    def forward(self, tokens):
        hidden = self.second(self.norm(self.first(self.words(tokens[:, 0])).tanh())).tanh()
        return nn.functional.cross_entropy(self.head(hidden), tokens[:, 1])


class Training:
    """On all ranks, or alone in this process."""

    def __init__(self, loop, seed, is_alone):
        self.loop, self.is_alone = loop, is_alone
        torch.manual_seed(seed)
        self.model = model = Model(loop.tied).to(torch.float32 if loop.autocast else torch.float64)
        self.start = self.weights()
        self.mask = torch.rand(WIDTH, WIDTH) < 0.5
        self.tokens = torch.randint(WORDS, (STEPS, loop.passes, hvd.size(), ROWS, 2))
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=3, enabled=loop.scaler is not None)
        self.overflow = (seed % STEPS, seed % hvd.size()) if loop.scaler else None

        model.first.requires_grad_(0 not in loop.frozen)
        middle = [*model.first.parameters(), *model.norm.parameters()]
        rest = [each for each in model.parameters() if id(each) not in map(id, middle)]
        shares = [(loop.optimizer, [{"params": middle, "lr": 0.03}, {"params": rest}])]
        if loop.second_optimizer:
            shares = [(loop.optimizer, middle), (loop.second_optimizer, rest)]
        self.optimizers, self.schedulers = [], []
        for name, groups in shares:
            optimizer = plain = OPTIMIZERS[name](groups)
            if loop.scheduler and loop.schedules_wrapped:
                self.schedulers.append(SCHEDULERS[loop.scheduler](plain))
            if not is_alone:
                terms = {"backward_passes_per_step": loop.passes, "groups": loop.groups}
                optimizer = hvd.DistributedOptimizer(plain, model.named_parameters(), **terms)
            if loop.scheduler and not loop.schedules_wrapped:
                self.schedulers.append(SCHEDULERS[loop.scheduler](optimizer))
            self.optimizers.append(optimizer)

    def weights(self):
        return nn.utils.parameters_to_vector(self.model.parameters()).detach()

    def backward(self, step):
        window = self.tokens[step, : 1 if self.loop.short_window and step % 4 == 3 else None]
        parts, shares = len(window), 1
        if not self.is_alone:
            batches = [(tokens[hvd.rank()], [hvd.rank()]) for tokens in window]
        elif self.loop.autocast:  # How half types round depends on the batch, and on the loss's scale.
            shares = hvd.size()
            batches = [(tokens[rank], [rank]) for tokens in window for rank in range(hvd.size())]
        else:
            parts, batches = 1, [(window.flatten(0, 2), range(hvd.size()))]
        total = 0
        for tokens, ranks in batches:
            with torch.autocast("cpu", enabled=self.loop.autocast):
                loss = self.model(tokens) / parts
            overflows = any(self.overflow == (step, rank) for rank in ranks)
            self.scaler.scale(loss * torch.inf if overflows else loss).backward()
            total += loss.detach()
        if not self.is_alone:
            return hvd.allreduce(total)
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad /= shares
        return total / shares

    def step(self, step):
        loop = self.loop
        self.model.first.requires_grad_(step not in loop.frozen)
        for optimizer in self.optimizers:
            optimizer.zero_grad(loop.set_to_none)
        loss = self.backward(step)
        synchronizes = not self.is_alone and (
            loop.clip or loop.masks_late or loop.scaler == "synchronize first"
        )
        if loop.mask and not loop.masks_late:
            MASKS[loop.mask](self.model.second.weight, self.mask)
        for optimizer in self.optimizers:
            if loop.scaler == "unscale first":
                self.scaler.unscale_(optimizer)
            if synchronizes:
                optimizer.synchronize()
            if loop.scaler == "synchronize first" or (loop.scaler == "step alone" and loop.clip):
                self.scaler.unscale_(optimizer)
        if loop.mask and loop.masks_late:
            MASKS[loop.mask](self.model.second.weight, self.mask)
        if loop.clip:
            CLIPS[loop.clip](self.model.parameters())
        for optimizer in self.optimizers:
            with optimizer.skip_synchronize() if synchronizes else contextlib.nullcontext():
                self.scaler.step(optimizer)
        self.scaler.update()
        for scheduler in self.schedulers:
            scheduler.step(*[loss] * (loop.scheduler == "plateau"))


def test_every_choice_is_drawn():
    drawn = zip(*(astuple(Loop.draw(seed)) for seed in SEEDS), strict=True)
    assert [set(values) for values in drawn] == [set(field.default) for field in fields(Loop)]


# PyTorch says that of a first step which the scaler has skipped.
@pytest.mark.filterwarnings("error", r"ignore:Detected call of `lr_scheduler\.step")
@pytest.mark.parametrize("seed", SEEDS)
def test_a_drawn_loop(seed):
    loop = Loop.draw(seed)
    alone, together = Training(loop, seed, True), Training(loop, seed, False)
    for step in range(STEPS):
        alone.step(step)
        together.step(step)
    everyones = hvd.allgather(together.weights()[None])
    assert (everyones == everyones[0]).all(), loop
    assert together.scaler.get_scale() == alone.scaler.get_scale(), loop
    error = (together.weights() - alone.weights()).norm() / (alone.weights() - alone.start).norm()
    # One bit of a weight can turn its rounding to a half type.
    assert error < (0.01 if loop.autocast else 1e-9), loop
