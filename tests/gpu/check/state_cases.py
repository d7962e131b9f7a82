"""Commits of GPU state."""

import contextlib
import copy
import os
import tempfile

import stand_in
import torch
from step_cases import Elementwise, network, plain_step, stepper

import gpu
import roundel.torch as hvd
from gpu import DEVICE, assert_close
from roundel.common import session


@contextlib.contextmanager
def settings(**variables):
    """For a state that is first used in the block."""
    os.environ.update(variables)
    try:
        yield
    finally:
        session.close_state()
        for name in variables:
            del os.environ[name]


def weights_of(size, count):
    return torch.nn.ParameterList(torch.empty(size // 4, device=DEVICE) for _ in range(count))


def case_sync_commit_and_restore():
    side = torch.cuda.Stream(DEVICE)
    for memory in ("auto", "gpu", "host"):
        with (
            settings(ROUNDEL_COMMIT_MEMORY=memory),
            gpu.on_stream(side) if memory == "gpu" else contextlib.nullcontext(),
        ):
            model = network().to(DEVICE)
            optimizer = torch.optim.Adam(model.parameters(), 0.1)
            if hvd.rank() == 0:
                plain_step(model, optimizer, 0, 0)
            state = hvd.elastic.TorchState(model, optimizer, best=gpu.tensor(hvd.rank()))

            def contents(state=state):
                return gpu.on_cpu(
                    copy.deepcopy(
                        [state.model.state_dict(), state.optimizer.state_dict()["state"], state.best]
                    )
                )

            roots = hvd.broadcast_object(contents())
            state.sync()
            assert_close(contents(), roots)
            assert state.best.device == DEVICE
            for _ in range(2):
                plain_step(model, optimizer, 1, 0)
                kept = contents()
                state.commit()
                plain_step(model, optimizer, 2, 0)
                state.restore()
                assert_close(contents(), kept)


def case_a_step_on_a_side_stream_does_not_overtake_the_commit_before_it():
    side = torch.cuda.Stream(DEVICE)
    model = network().to(DEVICE)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.1))

    def train():
        with gpu.on_stream(side):
            plain_step(model, optimizer, 0, hvd.rank())
            return gpu.on_cpu(model.state_dict())

    with settings():
        state = hvd.elastic.TorchState(model)
        torch.cuda.current_stream(DEVICE).synchronize()
        kept = train()
        state.commit()
        train()
        state.restore()
    assert_close(model.state_dict(), kept)


def case_a_checkpoint_of_gpu_state_opens_on_a_gpu_and_on_the_cpu():
    for memory in ("gpu", "host"):
        with tempfile.TemporaryDirectory() as folder:
            model = torch.nn.ParameterList(
                [torch.randn(5_000_001, generator=torch.manual_seed(3)), torch.ones(3)]
            )
            for device in (DEVICE, "cpu", DEVICE):
                with settings(ROUNDEL_CHECKPOINT_DIR=folder, ROUNDEL_COMMIT_MEMORY=memory):
                    own = copy.deepcopy(model).to(device).requires_grad_(False)
                    if os.listdir(folder) or hvd.rank() != 0:
                        own[0].zero_()
                    state = hvd.elastic.TorchState(own)
                    state.sync()
                    assert_close(own.state_dict(), model.state_dict())
                    own[0].add_(1)
                    model[0].data.add_(1)
                    state.commit()


def case_an_elastic_step_synchronises_once_and_its_commit_is_one_kernel():
    gpu.need_stand_in()
    model = Elementwise(20).to(DEVICE)
    step, optimizer = stepper(model, buckets=3)
    with settings():
        state = hvd.elastic.TorchState(model, optimizer)
        state.sync()
        state.commit()
        with stand_in.counting() as done:
            step()
            state.check_host_updates()
            step()
            state.commit()
    assert (done["syncs"], done["own_kernels"], done["bytes_to_host"]) == (1, 1, 0), done


def case_with_no_room_or_by_choice_a_commit_goes_to_pinned_memory():
    gpu.need_stand_in()
    weights = weights_of(1 << 20, 20)
    for memory, free in (("host", 8 << 30), ("auto", 21 << 20)):
        with settings(ROUNDEL_COMMIT_MEMORY=memory):
            state = hvd.elastic.TorchState(weights)
            with stand_in.only_free(DEVICE, free):
                state.commit()
            with stand_in.counting() as done:
                state.commit()
        assert +done == {"syncs": 1, "bytes_to_host": 20 << 20}, done


def case_a_large_commit_takes_no_room_before_a_step_has_shown_what_it_needs():
    gpu.need_stand_in()
    weights = weights_of(1 << 20, 20)
    with settings(), stand_in.only_free(DEVICE, 1000 << 20):
        state = hvd.elastic.TorchState(weights)
        state.sync()
        for bytes_to_host in (20 << 20, 0):
            with stand_in.counting() as done:
                state.commit()
            assert done["bytes_to_host"] == bytes_to_host


def case_a_choice_that_cannot_be_met_is_explained():
    gpu.need_stand_in()
    weights = weights_of(1 << 20, 20)
    with settings(ROUNDEL_COMMIT_MEMORY="cuda"), gpu.raises(ValueError, "set it to auto, gpu or host"):
        hvd.elastic.TorchState(weights).commit()
    if "HOROVOD_ELASTIC" in os.environ:  # There a rank that alone cannot save leaves the job.
        return
    kind, words = ((hvd.HorovodInternalError, "rank 1"), (torch.OutOfMemoryError, "MEMORY=host"))[hvd.rank()]
    with settings(ROUNDEL_COMMIT_MEMORY="gpu"):
        state = hvd.elastic.TorchState(weights)
        with stand_in.only_free(DEVICE, (1000, 10)[hvd.rank()] << 20), gpu.raises(kind, words):
            state.commit()


def case_gpu_state_travels_over_nccl():
    gpu.need_stand_in()
    with settings():
        state = hvd.elastic.TorchState(weights_of(1 << 20, 20))
        hvd.allreduce(gpu.tensor(1))
        state.commit()
        with stand_in.counting() as done:
            state.sync()
    assert (done["nccl_bytes"], done["bytes_to_host"]) == (20 << 20, 0), done


def case_gpu_state_reaches_a_rank_that_has_no_gpu():
    hvd.shutdown()
    hvd.init()
    wanted = torch.arange(5_000_000.0)
    own = torch.nn.ParameterList([wanted.to(DEVICE) if hvd.rank() == 0 else torch.zeros_like(wanted)])
    with settings(ROUNDEL_COMMIT_MEMORY="gpu"):
        hvd.elastic.TorchState(own).sync()
    assert_close(own[0], wanted)
