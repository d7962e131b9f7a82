"""N workers must do what one process does with all of their batches."""

import copy
import io
import os
import random
import resource
import time
import warnings

import horovod.torch as hvd
import pytest
import torch
from horovod.common.exceptions import HostsUpdatedInterrupt
from horovod.torch.elastic import ElasticSampler, TorchState
from horovod.torch.elastic import state as handlers
from torch import nn
from torch.optim import LBFGS, SGD, Adam, SparseAdam

STEPS = 4


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(5, 7), nn.Tanh(), nn.Linear(7, 1)).double()


def batch(step, rank=None):
    whole = torch.randn(hvd.size(), 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(step))
    return whole.flatten(0, 1) if rank is None else whole[rank]


def loss_of(model, inputs):
    return (model(inputs) - 1).square().mean()


def plain_step(model, optimizer, step, rank):
    optimizer.zero_grad()
    loss_of(model, batch(step, rank)).backward()
    optimizer.step()


def compare(
    make_optimizer=lambda p: SGD(p, 0.1, momentum=0.9),
    step=plain_step,
    make_model=network,
    tolerance=1e-9,
    **terms,
):
    """`step` gets None as the rank of the one process."""
    alone, model = make_model(), make_model()
    reference = make_optimizer(alone.parameters())
    optimizer = hvd.DistributedOptimizer(
        make_optimizer(model.parameters()), model.named_parameters(), **terms
    )
    for number in range(STEPS):
        step(alone, reference, number, None)
        step(model, optimizer, number, hvd.rank())
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), atol=tolerance, rtol=0)
    assert any(
        not torch.equal(a, b) for a, b in zip(model.parameters(), make_model().parameters(), strict=True)
    )


@pytest.mark.parametrize(
    "make", [lambda p: SGD(p, 0.1, momentum=0.9, weight_decay=0.1), lambda p: Adam(p, 0.01)]
)
@pytest.mark.parametrize("terms", [{}, {"groups": 3}, {"gradient_predivide_factor": 4.0}])
def test_sgd_and_adam(make, terms):
    compare(make, **terms)


class Doubling:
    compress = staticmethod(lambda tensor: (tensor.flatten() * 2, tensor.shape))
    decompress = staticmethod(lambda tensor, shape: tensor.view(shape) / 2)


@pytest.mark.parametrize(
    ("compression", "tolerance"),
    [(hvd.Compression.fp16, 2e-3), (hvd.Compression.bf16, 2e-2), (Doubling, 1e-9)],
)
def test_compression(compression, tolerance):
    compare(compression=compression, tolerance=tolerance)


def test_gradients_that_are_kept_and_accumulated():
    def step(model, optimizer, number, rank):
        for part in range(3):
            loss_of(model, batch(3 * number + part, rank)).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=False)

    compare(lambda p: SGD(p, 0.03), step, backward_passes_per_step=3)


def test_clipping_and_a_scaler_that_skips_a_step():
    scalers = {}

    def step(model, optimizer, number, rank):
        scaler = scalers.setdefault(rank, torch.amp.GradScaler("cpu"))
        optimizer.zero_grad()
        overflows = number == 1 and rank in (None, 1)
        scaler.scale(
            loss_of(model, batch(number, rank).float()) * (float("inf") if overflows else 1)
        ).backward()
        if rank is not None:
            optimizer.synchronize()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        with optimizer.skip_synchronize() if rank is not None else warnings.catch_warnings():
            scaler.step(optimizer)
        scaler.update()

    compare(step=step, make_model=lambda: network().float(), tolerance=1e-6)
    assert scalers[None].get_scale() == scalers[hvd.rank()].get_scale() == 2**15


@pytest.mark.parametrize("unscales", [False, True])
def test_a_scaler_without_synchronize(unscales):
    def step(model, optimizer, number, rank):
        scaler = torch.amp.GradScaler("cpu")
        optimizer.zero_grad()
        overflows = number == 1 and rank in (None, 1) and not unscales
        scaler.scale(
            loss_of(model, batch(number, rank).float()) * (float("inf") if overflows else 1)
        ).backward()
        if unscales:
            scaler.unscale_(optimizer)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            scaler.step(optimizer)

    compare(step=step, make_model=lambda: network().float(), tolerance=1e-6)


def test_a_scaler_sees_one_ranks_overflow_in_a_short_window():
    model = network().float()
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1), backward_passes_per_step=4)
    scaler = torch.amp.GradScaler("cpu")
    scaler.scale(loss_of(model, batch(0, 0).float()) * (float("inf") if hvd.rank() == 1 else 1)).backward()
    scaler.step(optimizer)
    scaler.update()
    assert scaler.get_scale() == 2**15


def test_an_optimizer_whose_zero_grad_takes_no_argument():
    class Terse(torch.optim.SGD):
        def zero_grad(self):
            super().zero_grad(set_to_none=False)

    model = network()
    optimizer = hvd.DistributedOptimizer(Terse(model.parameters(), 0.1))
    loss_of(model, batch(0, 0)).backward()
    optimizer.step()
    optimizer.zero_grad()
    assert not model[0].weight.grad.any()


def test_parameters_of_one_name_are_all_broadcast():
    tensors = [torch.full((2,), hvd.rank() + 1) for _ in range(2)]
    hvd.broadcast_parameters([("weight", tensor) for tensor in tensors], 0)
    assert torch.cat(tensors).tolist() == [1] * 4


def test_a_state_that_another_has_displaced_refuses_to_restore():
    first, second = hvd.elastic.TorchState(step=1), hvd.elastic.TorchState(step=2)
    first.commit()
    second.commit()
    with pytest.raises(ValueError, match="keep everything in one state"):
        first.restore()


def test_every_rank_reloads_its_sampler_after_a_callback_that_writes_a_tensor():
    model, sampler = network(), hvd.elastic.ElasticSampler(range(12))
    state = hvd.elastic.TorchState(model, sampler=sampler)

    def write():
        sampler.num_replicas = None
        with torch.no_grad():
            model[0].bias.add_(1)

    state.register_reset_callbacks([write])
    changes = [HostsUpdatedInterrupt]

    @hvd.elastic.run
    def train(state):
        if changes:
            raise changes.pop()

    train(state)
    assert sampler.num_replicas == hvd.size()


def test_gradients_that_one_rank_changes_before_the_step():
    def step(model, optimizer, number, rank):
        optimizer.zero_grad()
        loss_of(model, batch(number, 0)).backward()
        if rank in (None, 1):
            model[0].bias.grad.add_(1 if rank else 1 / hvd.size())
        optimizer.step()

    compare(step=step)


def test_closures():
    def step(model, optimizer, number, rank):
        def closure():
            optimizer.zero_grad()
            loss = loss_of(model, batch(number, rank))
            loss.backward()
            return loss

        optimizer.step(closure)

    compare(lambda p: LBFGS(p, max_iter=3, line_search_fn="strong_wolfe"), step, tolerance=1e-7)


def test_unused_frozen_and_thawed_parameters():
    def make_model():
        model = nn.ModuleList(network() for _ in range(hvd.size()))
        model[0][0].weight.requires_grad = False
        return model

    def step(model, optimizer, number, rank):
        optimizer.zero_grad()
        model[0][0].weight.requires_grad = number >= 2
        model[1][0].weight.requires_grad = number < 1
        ranks = range(hvd.size()) if rank is None else [rank]
        (sum(loss_of(model[each], batch(number, each)) for each in ranks) / len(ranks)).backward()
        optimizer.step()

    compare(step=step, make_model=make_model)


@pytest.mark.parametrize("sparse_as_dense", [False, True])
@pytest.mark.parametrize("make", [lambda p: SGD(p, 0.1), lambda p: SparseAdam(list(p), 0.1)])
def test_sparse_embeddings_that_some_ranks_do_not_use(make, sparse_as_dense):
    def make_model():
        torch.manual_seed(2)
        return nn.ModuleList(nn.Embedding(50, 3, sparse=True) for _ in range(2)).double()

    def step(model, optimizer, number, rank):
        optimizer.zero_grad()
        ranks = range(hvd.size()) if rank is None else [rank]
        # The second table is first used in the third step, and by one rank.
        tables = [(model[int(number >= 2 and each == 1)], each) for each in ranks]
        (
            sum(loss_of(table, torch.tensor([number, 7 + each])) for table, each in tables) / len(ranks)
        ).backward()
        if number < 2 and rank is not None:
            optimizer.synchronize()
            model[1].weight.grad = None
            assert model[0].weight.grad.is_sparse
        with optimizer.skip_synchronize() if number < 2 and rank is not None else warnings.catch_warnings():
            optimizer.step()

    compare(make, step, make_model, sparse_as_dense=sparse_as_dense)


def test_channels_last_and_batch_norm():
    def make_model(norm):
        torch.manual_seed(3)
        return (
            nn.Sequential(nn.Conv2d(3, 4, 2), norm(4), nn.Conv2d(4, 1, 2))
            .double()
            .to(memory_format=torch.channels_last)
        )

    alone, model = make_model(nn.BatchNorm2d), make_model(hvd.SyncBatchNorm)
    optimizers = (
        SGD(alone.parameters(), 0.01),
        hvd.DistributedOptimizer(SGD(model.parameters(), 0.01), op=hvd.Sum),
    )
    for _ in range(STEPS):
        parts = [torch.randn(rank + 1, 3, 4, 4, dtype=torch.float64) + 5 for rank in range(hvd.size())]
        for each, optimizer, images in zip(
            (alone, model), optimizers, (torch.cat(parts), parts[hvd.rank()]), strict=True
        ):
            optimizer.zero_grad()
            each(images).square().sum().backward()
            optimizer.step()
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    torch.testing.assert_close(model.eval()(parts[0]), alone.eval()(parts[0]))
    with pytest.raises(ValueError, match="dimensions"):
        model[1](torch.ones(4))


def test_two_optimizers_of_equal_shape_and_a_forking_loader():
    models, references = [network(), network()], [network(), network()]
    optimizers = [
        hvd.DistributedOptimizer(SGD(model.parameters(), 0.1), model.named_parameters()) for model in models
    ]
    loader = torch.utils.data.DataLoader(
        range(STEPS), batch_size=None, num_workers=1, multiprocessing_context="fork"
    )
    for step in [*loader, *loader]:
        sum(loss_of(model, batch(step + 9 * n, hvd.rank())) for n, model in enumerate(models)).backward()
        for n, (optimizer, reference) in enumerate(zip(optimizers, references, strict=True)):
            optimizer.step()
            optimizer.zero_grad()
            plain_step(reference, SGD(reference.parameters(), 0.1), step + 9 * n, None)
    torch.testing.assert_close([m.state_dict() for m in models], [r.state_dict() for r in references])


@pytest.mark.parametrize("is_early", [True, False])
def test_a_scheduler_and_state_from_before_the_wrapping_and_checkpoints_without_roundel(is_early):
    alone, model = network(), network()
    reference, inner = Adam(alone.parameters(), 0.1), Adam(model.parameters(), 0.1)
    plain_step(alone, reference, 9, None)
    plain_step(model, inner, 9, None)
    schedulers = [
        torch.optim.lr_scheduler.StepLR(each, 1, 0.5) for each in (reference, inner)[: 1 + is_early]
    ]
    optimizer = hvd.DistributedOptimizer(inner)
    if not is_early:
        schedulers.append(torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5))
    assert isinstance(optimizer, Adam)
    assert type(optimizer).__name__ == "Adam"
    for step in range(STEPS):
        optimizer.load_state_dict(optimizer.state_dict())
        plain_step(alone, reference, step, None)
        plain_step(model, optimizer, step, hvd.rank())
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for scheduler in schedulers:
                scheduler.step()
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    torch.save([model, optimizer, optimizer.state_dict()], saved := io.BytesIO())
    assert b"roundel" not in saved.getvalue()
    assert type(copy.deepcopy(optimizer)) is Adam


def test_a_run_repeats_bit_for_bit_whatever_the_timing():
    def run():
        torch.manual_seed(4)
        model = nn.Sequential(*(nn.Linear(150, 150) for _ in range(6)))
        for parameter in model.parameters():
            parameter.register_hook(lambda _: time.sleep(random.random() / 500))
        optimizer = hvd.DistributedOptimizer(SGD(model.parameters(), 0.1), groups=12)
        for _ in range(STEPS):
            optimizer.zero_grad()
            loss_of(model, torch.randn(hvd.size(), 3, 150)[hvd.rank()]).backward()
            optimizer.step()
        return nn.utils.parameters_to_vector(model.parameters()).detach()

    assert (hvd.allgather(torch.stack([run(), run(), run()])) == run()).all()


def test_reductions_begin_during_backward():
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters(), 0.1), groups=2)
    plain_step(model, optimizer, 0, hvd.rank())
    last_layer = model[2].weight.grad
    optimizer.zero_grad()
    wanted = hvd.allreduce(torch.autograd.grad(loss_of(model, batch(1, hvd.rank())), model[2].weight)[0])

    def await_the_last_layer(_):
        deadline = time.monotonic() + 30
        while not torch.allclose(last_layer, wanted):
            assert time.monotonic() < deadline
            time.sleep(0.001)

    model[0].weight.register_hook(await_the_last_layer)
    plain_step(model, optimizer, 1, hvd.rank())


def test_ranks_with_fewer_batches_join_also_before_their_first():
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters(), 0.1))
    for step in range(2 * hvd.rank()):
        plain_step(model, optimizer, step, hvd.rank())
    hvd.broadcast_parameters(model.state_dict(), hvd.join())
    plain_step(model, optimizer, 0, hvd.rank())
    weights = hvd.allgather(model[0].weight.detach()[None])
    assert (weights == weights[0]).all()


def test_adasum_adds_orthogonal_steps_and_averages_equal_ones():
    orthogonal, equal = nn.Parameter(torch.zeros(hvd.size())), nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(SGD([orthogonal, equal], 1.0), op=hvd.Adasum)
    (orthogonal[hvd.rank()] + equal.sum()).backward()
    optimizer.step()
    assert orthogonal.tolist() + equal.tolist() == [-1] * (hvd.size() + 2)
    with pytest.raises(AssertionError, match="Adasum"), optimizer.skip_synchronize():
        pass


def test_ranks_outside_the_set_keep_their_gradients():
    first = hvd.add_process_set([0])
    weight = nn.Parameter(torch.zeros(1))
    optimizer = hvd.DistributedOptimizer(SGD([weight], 1.0), process_set=first)
    (weight * hvd.rank()).sum().backward()
    optimizer.step()
    assert weight.item() == -hvd.rank()
    hvd.remove_process_set(first)


def test_mistakes_with_the_optimizer():
    model = network()
    for given, words in ((model, "got a Sequential, and wants"), (SGD, "got the class SGD")):
        with pytest.raises(TypeError, match=words):
            hvd.DistributedOptimizer(given)
    names = list(model.named_parameters())
    for terms in (
        {"named_parameters": model.parameters()},
        {"named_parameters": names * 2},
        {"named_parameters": names[1:]},
        {"backward_passes_per_step": 0},
        {"op": hvd.Sum, "gradient_predivide_factor": 2},
        {"groups": [[names[0][1]], [names[0][1]]]},
    ):
        with pytest.raises(ValueError, match=list(terms)[-1]):
            hvd.DistributedOptimizer(SGD(model.parameters(), 0.1), **terms)

    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters(), 0.1))
    loss_of(model, batch(0)).backward()
    with pytest.raises(AssertionError, match="between backward"):
        optimizer.zero_grad()
    with pytest.raises(AssertionError, match="backward_passes_per_step"):
        loss_of(model, batch(0)).backward()
    optimizer.synchronize()
    with pytest.warns(UserWarning, match="skip_synchronize") as caught:
        optimizer.step()
    assert len(caught) == 1


def test_the_roots_parameters_and_optimizer_state_reach_ranks_that_have_none():
    model, wanted = network(), network()
    optimizer, reference = (
        Adam(model.parameters(), 0.3 * hvd.rank(), (0.5, 0.6)),
        Adam(wanted.parameters(), 0.3, (0.5, 0.6)),
    )
    plain_step(wanted, reference, 0, None)
    if hvd.rank() == 1:
        plain_step(model, optimizer, 0, None)
    hvd.broadcast_parameters(model.named_parameters(), 1)
    hvd.broadcast_optimizer_state(optimizer, 1)
    torch.testing.assert_close(model.state_dict(), wanted.state_dict())
    torch.testing.assert_close(optimizer.state_dict()["state"], reference.state_dict()["state"])
    assert optimizer.state_dict()["param_groups"] == reference.state_dict()["param_groups"]


def test_a_state_is_synced_committed_and_rolled_back_in_place():
    model = network()
    model[0].weight.data += hvd.rank()
    optimizer = Adam(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    state = TorchState(model, optimizer, scheduler=scheduler, history=[hvd.rank()])

    def train():
        plain_step(model, optimizer, 0, None)
        scheduler.step()
        state.history.append(9)

    def snapshot():
        return copy.deepcopy(
            (model.state_dict(), optimizer.state_dict()["state"], scheduler.last_epoch, state.history)
        )

    state.sync()
    torch.testing.assert_close(snapshot(), (network().state_dict(), {}, 0, [0]))
    for keep in (lambda: None, state.commit, state.save, state.commit):
        keep()
        kept = snapshot()
        train()
        state.restore()
        torch.testing.assert_close(snapshot(), kept)
        train()
    assert (state.model, state.scheduler) == (model, scheduler)

    state.model = other = network()
    other[0].bias.data += 1
    state.restore()
    torch.testing.assert_close(other.state_dict(), network().state_dict())
    state.history = (each for each in ())
    with pytest.raises(ValueError, match="'history' cannot be pickled"):
        state.commit()


def test_a_commit_after_a_fork_copies_no_pages():
    pages = 16384
    state = TorchState(nn.ParameterList([torch.ones(pages * 1024)]))
    state.commit()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.close(writing)
        os.read(reading, 1)
        os._exit(0)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    state.commit()
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
    os.close(writing)
    os.close(reading)
    os.waitpid(child, 0)
    assert faults < pages / 8


def test_a_programs_own_handler_and_an_error_that_it_raises_itself(monkeypatch):
    class Counter:
        count = 0

    class Handler(handlers.StateHandler):
        def save(self):
            self.saved = self.value.count

        def restore(self):
            self.value.count = self.saved

        def sync(self):
            self.value.count = hvd.broadcast_object(self.value.count)

    monkeypatch.setattr(handlers, "_registry", [])
    handlers.set_handler_registry([(Counter, Handler)])
    state = TorchState(counter=Counter(), rate=1.0)
    state.counter.count = hvd.rank()
    state.register_reset_callbacks([lambda: setattr(state, "rate", 2.0 + hvd.rank())])
    seen = []

    @hvd.elastic.run
    def train(state, step):
        seen.append((state.counter.count, state.rate))
        state.counter.count += step
        state.commit()
        state.counter.count += 100
        if len(seen) == 1:
            raise hvd.HorovodInternalError
        return "done"

    assert train(state, step=5) == "done"
    assert seen == [(0, 1.0), (5, 2.0)]


def test_the_sampler_has_horovods_order():
    order = list(range(11))
    random.Random(7 + 2).shuffle(order)
    sampler = ElasticSampler(range(11), seed=7)
    sampler.set_epoch(2)
    sampler.record_batch(0, 2)
    sampler.reset()
    rest = order[2 * hvd.size() :]
    assert list(sampler) == (rest + rest[: -len(rest) % hvd.size()])[hvd.rank() :: hvd.size()]
    assert len(sampler) == len(list(sampler))
    assert sampler.state_dict() == {"epoch": 2, "processed_num": 2 * hvd.size()}


def test_after_a_sync_every_sampler_shares_out_only_what_is_left():
    sampler = ElasticSampler(range(6 * hvd.size()), shuffle=False)
    state = TorchState(sampler=sampler)
    sampler.record_batch(0, 4)
    state.sync()
    assert list(sampler) == sampler.indices == [4 * hvd.size() + hvd.rank(), 5 * hvd.size() + hvd.rank()]
