"""DistributedOptimizer and SyncBatchNorm on GPUs must do what one process does on the CPU, and not wait."""

import contextlib
import copy

import stand_in
import torch
from torch import nn

import gpu
import roundel.torch as hvd
from gpu import DEVICE, assert_close


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).double()


def batch(step, rank):
    """The one process has the rank None."""
    whole = torch.randn(hvd.size(), 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(step))
    return whole.flatten(0, 1) if rank is None else whole[rank].to(DEVICE)


def loss_of(model, inputs):
    return (model(inputs) - 1).square().mean()


def plain_step(model, optimizer, number, rank):
    optimizer.zero_grad()
    loss_of(model, batch(number, rank)).backward()
    optimizer.step()


def compare(step=plain_step, make_model=network, tolerance=1e-9, **terms):
    alone, model = make_model(), make_model().to(DEVICE)
    reference = torch.optim.SGD(alone.parameters(), 0.1, momentum=0.9)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), **terms)
    for number in range(3):
        step(alone, reference, number, None)
        step(model, optimizer, number, hvd.rank())
    assert_close(model.state_dict(), alone.state_dict(), atol=tolerance, rtol=0)


def case_optimizer():
    compare()
    compare(groups=3, gradient_predivide_factor=4.0)
    compare(compression=hvd.Compression.bf16, tolerance=2e-2)


def case_large_unused_and_kept_gradients():
    def make_model():
        model = network()
        model.large = nn.Parameter(torch.zeros(1_100_000, dtype=torch.float64))
        return model

    def step(model, optimizer, number, rank):
        optimizer.zero_grad(set_to_none=number == 0)
        share = {None: 1 / hvd.size(), 0: 0, 1: 1}[rank]
        loss = loss_of(model, batch(number, rank))
        (loss + share * model.large.sum() if share else loss).backward()
        optimizer.step()

    compare(step, make_model)


def case_gradients_that_change_before_the_step():
    def through_data(model, optimizer, number, rank):
        optimizer.zero_grad()
        loss_of(model, batch(number, rank)).backward()
        for parameter in model.parameters():
            parameter.grad.data.mul_(0.5)
        optimizer.step()

    def unscaled(model, optimizer, number, rank):
        scaler = torch.amp.GradScaler("cpu" if rank is None else "cuda")
        optimizer.zero_grad()
        scaler.scale(loss_of(model, batch(number, rank).float())).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)

    compare(through_data)
    compare(unscaled, lambda: network().float(), 1e-6)


def case_layers_on_streams_of_their_own():
    sides = [torch.cuda.Stream(DEVICE) for _ in range(2)]

    def step(model, optimizer, number, rank):
        if rank is None:
            return plain_step(model, optimizer, number, rank)
        optimizer.zero_grad()
        values, previous = batch(number, rank), torch.cuda.current_stream(DEVICE)
        for layers, side in zip((model[:2], model[2:]), sides, strict=True):
            side.wait_stream(previous)
            values.record_stream(side)
            with gpu.on_stream(side):
                values, previous = layers(values), side
        with gpu.on_stream(previous):
            (values - 1).square().mean().backward()
        torch.cuda.current_stream(DEVICE).wait_stream(previous)
        return optimizer.step()

    compare(step)
    compare(step, groups=4)


def case_sync_batch_norm():
    for dtype, rows, options in (
        (torch.float64, (2, 3), {}),
        (torch.float64, (0, 3), {"momentum": None}),
        (torch.float32, (3, 1), {"affine": False}),
        (torch.float32, (2, 2), {"track_running_stats": False}),
        (torch.bfloat16, (4, 4), {}),
    ):
        torch.manual_seed(2)
        wide = torch.promote_types(dtype, torch.float32)
        alone, norm = nn.BatchNorm2d(3, **options).to(wide), hvd.SyncBatchNorm(3, **options).to(DEVICE, wide)
        tolerances = {"atol": 5e-2, "rtol": 2e-2} if dtype is torch.bfloat16 else {"atol": 1e-4, "rtol": 1e-4}
        for layout in (torch.contiguous_format, torch.channels_last):
            whole, slope = (torch.randn(sum(rows), 3, 4, 4).to(dtype).add(2) for _ in range(2))
            own, own_slope = (
                each.split(rows)[hvd.rank()].to(DEVICE, memory_format=layout) for each in (whole, slope)
            )
            wanted, output = alone(whole.requires_grad_()), norm(own.requires_grad_())
            wanted.backward(slope)
            output.backward(own_slope)
            assert_close(
                [output, own.grad],
                [each.split(rows)[hvd.rank()] for each in (wanted, whole.grad)],
                **tolerances,
            )
        assert_close(norm.state_dict(), alone.state_dict(), **tolerances)
        for mine, theirs in zip(norm.parameters(), alone.parameters(), strict=True):
            assert_close(hvd.allreduce(mine.grad, op=hvd.Sum), theirs.grad, **tolerances)


def case_the_roots_optimizer_state_arrives_on_the_own_gpu():
    model, wanted = network().to(DEVICE), network()
    optimizer, reference = (torch.optim.Adam(each.parameters()) for each in (model, wanted))
    loss_of(wanted, batch(0, None)).backward()
    reference.step()
    if hvd.rank() == 0:
        optimizer.load_state_dict(copy.deepcopy(reference.state_dict()))
    hvd.broadcast_optimizer_state(optimizer, 0)
    assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"])


class Elementwise(nn.Module):
    """It needs no cuBLAS, so the stand-in sees every one of its launches."""

    def __init__(self, layers):
        super().__init__()
        self.scales = nn.ParameterList(torch.ones(256) for _ in range(layers))
        self.norms = nn.Sequential(hvd.SyncBatchNorm(256), hvd.SyncBatchNorm(256, momentum=None))

    def forward(self, values):
        for scale in self.scales:
            values = values * scale
        return self.norms(values).sum()


def stepper(model, buckets):
    """After its first steps."""
    optimizer = hvd.DistributedOptimizer(torch.optim.Adam(model.parameters()), groups=buckets)
    inputs = torch.randn(8, 256).to(DEVICE)

    def step():
        optimizer.zero_grad()
        model(inputs).backward()
        optimizer.step()

    for _ in range(2):
        step()
    return step, optimizer


def case_a_step_never_blocks_the_host():
    step, _ = stepper(Elementwise(8).to(DEVICE), buckets=3)
    with (
        gpu.never_waited_for(),
        stand_in.counting() if stand_in.IS_USED else contextlib.nullcontext() as done,
    ):
        step()
        step()
    assert not stand_in.IS_USED or done["syncs"] == done["bytes_to_host"] == 0, done


def case_a_bucket_takes_two_kernels_and_one_sum():
    gpu.need_stand_in()
    counts = []
    for process_set in (hvd.global_process_set, None):
        weights = [torch.ones(256, device=DEVICE, requires_grad=True) for _ in range(30)]
        optimizer = torch.optim.SGD(weights, 0.1)
        optimizer = hvd.DistributedOptimizer(optimizer, groups=3) if process_set else optimizer
        for _ in range(2):
            with stand_in.counting() as done:
                optimizer.zero_grad()
                sum(each.square().sum() for each in weights).backward()
                optimizer.step()
        counts.append(done)
    assert counts[0] - counts[1] == {"torch_kernels": 3 * 2, "nccl_bytes": 30 * 256 * 4}, counts


def case_sync_batch_norm_takes_few_kernels_and_saves_only_its_input():
    gpu.need_stand_in()
    norm = hvd.SyncBatchNorm(16).to(DEVICE)
    inputs = torch.ones(8, 16, 8, 8, dtype=torch.bfloat16, device=DEVICE, requires_grad=True)
    saved = []
    with (
        stand_in.counting() as forward,
        torch.autograd.graph.saved_tensors_hooks(
            lambda each: saved.append(each.nbytes) or each, lambda each: each
        ),
    ):
        output = norm(inputs)
    with stand_in.counting() as backward:
        output.backward(inputs.detach())
    assert forward["torch_kernels"] <= 6, forward
    assert backward["torch_kernels"] <= 4, backward
    assert forward["syncs"] == backward["syncs"] == 0
    assert sum(saved) < 1.1 * inputs.nbytes


def case_pytorchs_cache_makes_room_for_nccl():
    gpu.need_stand_in()
    hvd.shutdown()
    hvd.init()
    model = Elementwise(1).to(DEVICE)
    model.norms = nn.Identity()
    torch.empty(300 << 20, dtype=torch.uint8, device=DEVICE)
    with stand_in.only_free(DEVICE, 30 << 20):
        stepper(model, buckets=1)
    hvd.shutdown()
    hvd.init()
    state = hvd.elastic.TorchState(model)
    torch.empty(300 << 20, dtype=torch.uint8, device=DEVICE)
    with stand_in.only_free(DEVICE, 30 << 20):
        state.sync()
