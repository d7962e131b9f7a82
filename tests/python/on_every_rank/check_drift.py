"""A gradient is averaged however it is made, and weights that differ all the same are noticed."""

import contextlib
import warnings

import horovod.torch as hvd
import pytest
import torch
from torch import nn
from torch.optim import SGD

from roundel.common.drift import DriftWarning

FIRST_CHECK = 8


def network():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))


def distributed(model, rate=0.01, **terms):
    return hvd.DistributedOptimizer(SGD(model.parameters(), rate), model.named_parameters(), **terms)


def train(model, optimizer, steps=FIRST_CHECK):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.full((2, 3), hvd.rank() / 3)).square().mean().backward()
        optimizer.step()


@contextlib.contextmanager
def drift_warnings():
    """Those of all ranks, in the end."""
    said = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        yield said
    own = [str(each.message) for each in caught if each.category is DriftWarning]
    said.extend(text for texts in hvd.allgather_object(own) for text in texts)


@pytest.mark.parametrize("op", [hvd.Average, hvd.Adasum])
def test_one_bit_on_one_rank_gets_one_warning_that_names_the_parameter(op, monkeypatch):
    monkeypatch.setattr("roundel.common.drift._SHARE_OF_TIME", 1e9)
    model = network()
    optimizer = distributed(model, 0, op=op)
    with drift_warnings() as said:
        train(model, optimizer)
    assert said == []
    if hvd.rank() == hvd.size() - 1:
        model[1].weight.data.view(torch.int32)[0, 2] ^= 1
    with drift_warnings() as said:
        train(model, optimizer, 3 * FIRST_CHECK)
    (text,) = said
    assert "1.weight is not the same on all of them (1 of 4 parameters differ)" in text


def test_learning_rates_that_differ_with_no_names():
    model = network()
    optimizer = hvd.DistributedOptimizer(SGD(model.parameters(), 0.01 * (1 + hvd.rank())))
    with drift_warnings() as said:
        train(model, optimizer)
    (text,) = said
    assert "trained parameter 0, of shape [4, 3], is not the same" in text


def test_one_rank_can_turn_the_check_off(monkeypatch):
    monkeypatch.setenv("ROUNDEL_DRIFT_CHECK", "0" if hvd.rank() == 1 else "1")
    model = network()
    with drift_warnings() as said:
        train(model, distributed(model, 0.01 * hvd.rank()))
    assert said == []
    monkeypatch.setenv("ROUNDEL_DRIFT_CHECK", "off")
    with pytest.raises(ValueError, match="ROUNDEL_DRIFT_CHECK is 'off'; set it to 0 or 1"):
        distributed(model)


def test_no_warning_for_frozen_or_local_weights_or_a_late_broadcast():
    model = network()
    model[0].weight.requires_grad = False
    for parameter in model.parameters():
        parameter.data += hvd.rank() / 10
    optimizer = hvd.DistributedOptimizer(SGD(model[0].parameters(), 0.01))
    with drift_warnings() as said:
        train(model, optimizer, 1)
        hvd.broadcast_parameters([model[0].bias], 0)
        train(model, optimizer)
    assert said == []


def test_only_the_members_of_a_set_are_compared():
    last_two = hvd.add_process_set([hvd.size() - 2, hvd.size() - 1]) if hvd.size() > 2 else None
    members = last_two or hvd.global_process_set
    for rate, count in ((0.01 * members.included(), 0), (0.01 * hvd.rank(), 1)):
        model = network()
        with drift_warnings() as said:
            train(model, distributed(model, rate, process_set=members))
        assert len(said) == count
    if last_two:
        hvd.remove_process_set(last_two)


@pytest.mark.parametrize("broadcasts", [True, False])
def test_ranks_in_join_are_left_out_and_count_again_afterwards(broadcasts, monkeypatch):
    monkeypatch.setattr("roundel.common.drift._SHARE_OF_TIME", 1e9)
    model = network()
    optimizer = distributed(model)
    with drift_warnings() as said:
        train(model, optimizer, FIRST_CHECK + 2 if hvd.rank() else 3)
        last = hvd.join()
    assert said == []
    if broadcasts:
        hvd.broadcast_parameters(model.state_dict(), max(last, 1))
    with drift_warnings() as said:
        train(model, optimizer)
    assert len(said) == (not broadcasts)


def test_epochs_that_are_shorter_than_the_first_interval_add_up():
    model = network()
    optimizer = distributed(model, 0.01 * hvd.rank())
    with drift_warnings() as said:
        for _ in range(2):
            train(model, optimizer, FIRST_CHECK - 1)
            hvd.join()
    assert len(said) == 1


@pytest.mark.parametrize("op", [hvd.Average, hvd.Adasum])
def test_one_rank_may_make_its_optimizer_anew(op):
    model = network()
    optimizer = distributed(model, op=op)
    with drift_warnings() as said:
        for steps in (3, FIRST_CHECK - 4, 2 * FIRST_CHECK):
            train(model, optimizer, steps)
            optimizer = optimizer if hvd.rank() else distributed(model, op=op)
    assert said == []


def test_no_warning_for_weights_that_each_rank_perturbs_within_a_step():
    model = network()
    optimizer = distributed(model)
    with drift_warnings() as said:
        for _ in range(FIRST_CHECK):
            optimizer.zero_grad()
            kept, model[0].bias.data = model[0].bias.data, model[0].bias.data + hvd.rank()
            model(torch.ones(3)).backward()
            optimizer.synchronize()
            model[0].bias.data = kept
            with optimizer.skip_synchronize():
                optimizer.step()
    assert said == []


def test_skipping_a_synchronize_that_never_was_warns():
    optimizer = distributed(network())
    with optimizer.skip_synchronize(), pytest.warns(UserWarning, match="no synchronize\\(\\) before it"):
        optimizer.step()


def test_stepping_the_wrapped_optimizer_warns():
    model = network()
    plain = SGD(model.parameters(), 0.1)
    hvd.DistributedOptimizer(plain)
    with pytest.warns(UserWarning, match="each rank steps on its own gradients"):
        train(model, plain, 1)


@pytest.mark.parametrize("requires_grad", [True, False])
def test_gradients_that_no_backward_pass_made_are_averaged(requires_grad):
    weight = nn.Parameter(torch.zeros(2), requires_grad)
    optimizer = hvd.DistributedOptimizer(SGD([weight], 1.0))
    for _ in range(3):
        weight.grad = torch.full((2,), 2.0 * hvd.rank())
        optimizer.step()
    assert weight.tolist() == [-3 * (hvd.size() - 1)] * 2


def test_a_weight_that_is_listed_twice_is_averaged():
    weight = nn.Parameter(torch.zeros(2))
    with pytest.warns(UserWarning, match="duplicate parameters"):
        optimizer = hvd.DistributedOptimizer(SGD([weight, weight], 1.0, foreach=False))
    for _ in range(3):
        optimizer.zero_grad()
        (weight * hvd.rank()).sum().backward()
        optimizer.step()
    assert weight.tolist() == [-3 * (hvd.size() - 1)] * 2


@pytest.mark.parametrize("masked", [0, 1])
def test_a_mask_on_one_of_two_gradients_that_share_their_storage(masked):
    weights = [nn.Parameter(torch.zeros(2, 2)) for _ in range(2)]
    optimizer = hvd.DistributedOptimizer(SGD(weights, 1.0))

    @weights[masked].register_post_accumulate_grad_hook
    def _mask(weight):
        weight.grad.data.zero_()

    for _ in range(3):
        optimizer.zero_grad()
        (torch.cat(weights) @ torch.ones(2)).sum().backward()
        optimizer.step()
    assert [weights[masked].unique().item(), weights[1 - masked].unique().item()] == [0, -3]


def test_a_mask_through_a_view_that_is_older_than_the_last_pass():
    weight = nn.Parameter(torch.zeros(2))
    optimizer = hvd.DistributedOptimizer(SGD([weight], 1.0), backward_passes_per_step=2)
    for _ in range(3):
        optimizer.zero_grad()
        weight.square().add(weight).sum().backward()
        view = weight.grad.numpy()
        weight.sum().backward()
        view *= 0
        optimizer.step()
    assert weight.tolist() == [0, 0]


class Forwarding:
    def __init__(self, optimizer):
        self.param_groups, self.step = optimizer.param_groups, optimizer.step


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("wrap", [lambda optimizer: optimizer, Forwarding])
def test_a_scaler_with_assigned_gradients_skips_what_overflows_on_one_rank_or_in_compression(wrap, fused):
    weight = nn.Parameter(torch.zeros(1))
    optimizer = hvd.DistributedOptimizer(SGD([weight], 1.0, fused=fused), compression=hvd.Compression.fp16)
    scaler = torch.amp.GradScaler("cpu", 8)
    for gradient in (torch.inf if hvd.rank() == 1 else 1.0, 1e6, 2.0 * hvd.rank()):
        weight.grad = scaler.scale(torch.tensor([gradient]))
        scaler.step(wrap(optimizer))
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (1 - hvd.size(), 2)


def test_a_gradient_that_is_only_read_is_sent_once():
    sent = []

    class Counting:
        compress = staticmethod(lambda tensor: (sent.append(1) or tensor, None))
        decompress = staticmethod(lambda tensor, _: tensor)

    model = network()
    optimizer = distributed(model, compression=Counting)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(3)).backward()
        assert all(parameter.grad.norm() > 0 for parameter in model.parameters())
        optimizer.step()
    assert len(sent) == 3 * 4
