"""Whatever a program does around its elastic function, a worker that joins it ends up like the others."""

import re
import shlex
import sys

import pytest

from elastic_script import RIGHT_TOTAL, THREE, script

pytestmark = pytest.mark.timeout(300)
ELASTIC = (*THREE, "--min-np", 1)
KILL = "if at(10, 1): die()"


def test_a_newcomer_runs_the_collectives_before_its_elastic_function_alone(roundel, tmp_path):
    before = """
        size, rank = hvd.size(), hvd.rank()
        hvd.barrier()
        assert hvd.allreduce([2.0], name="mean")[0] == 2
        assert hvd.broadcast([7], size - 1)[0] == 7
        assert hvd.broadcast_object("name") == "name"
        assert hvd.allgather_object(rank)[rank] == rank
        assert hvd.allgather([[1, 2]]).shape[1] == 2
        assert list(hvd.reducescatter([float(each) for each in range(size)])) == [rank]
        assert len(hvd.alltoall(list(range(size)))) == size
        hvd.remove_process_set(hvd.add_process_set([0, 2]))
        state.sync()
        state.commit()
    """
    result = roundel.run(*ELASTIC, *script(tmp_path, before=before, step=KILL, size=3))
    assert RIGHT_TOTAL in result.stdout
    (line,) = re.findall("<stderr>:(.*)", result.stderr)
    assert "ran alone what comes before the elastic function: barrier, allreduce 'mean', broadcast" in line


def test_so_does_an_earlier_program_of_its_command(roundel, tmp_path):
    prepare = shlex.join([sys.executable, "-c", "import roundel.numpy as hvd; hvd.init(); hvd.barrier()"])
    train = shlex.join(script(tmp_path, step=KILL, size=3))
    assert RIGHT_TOTAL in roundel.run(*ELASTIC, "sh", "-c", f"{prepare} && {train}").stdout


def test_a_program_that_its_wrapper_starts_again_joins_as_a_newcomer(roundel, tmp_path):
    train = shlex.join(script(tmp_path, before="hvd.barrier()", step=KILL, size=3))
    assert RIGHT_TOTAL in roundel.run(*ELASTIC, "sh", "-c", f"until {train}; do :; done").stdout


def test_workers_that_resume_from_a_checkpoint_run_those_collectives_together(roundel, tmp_path):
    before = "assert hvd.broadcast_object('config' if hvd.rank() == 0 else None) == 'config'"
    step = """
        if at(10, hvd.rank()):
            await_file("saved/commit-000000000000.roundel")
            try: hvd.barrier()
            finally: die()
    """
    result = roundel.run(
        *THREE, "--min-np", 3, "--checkpoint-dir", "saved", *script(tmp_path, before=before, step=step)
    )
    assert RIGHT_TOTAL in result.stdout
    assert "resumed from the checkpoint" in result.verdict
    assert "AssertionError" not in result.stderr


def test_reset_callbacks_run_on_all_ranks_or_on_none(roundel, tmp_path):
    before = "state.register_reset_callbacks([lambda: print('reset', hvd.allreduce([1], op=hvd.Sum)[0])])"
    result = roundel.run(*THREE, "--min-np", 3, *script(tmp_path, before=before, step=KILL))
    assert re.findall(r"reset (\d)", result.stdout) == ["3"] * 3


def test_a_newcomer_in_another_elastic_function_fails_alone(roundel, tmp_path):
    call = """
        @hvd.elastic.run
        def warm_up(state): ...
        if not is_newcomer or once("first"):
            warm_up(state)
        train(state)
    """
    result = roundel.run(*ELASTIC, *script(tmp_path, call=call, step=KILL, size=3))
    assert RIGHT_TOTAL in result.stdout
    assert "has come to the elastic function warm_up, but the job that it joins is in train" in result.stderr


@pytest.mark.parametrize("victim", [1, 2], ids=["a member", "another"])
@pytest.mark.parametrize(("removes", "new"), [(True, "[0, 1]"), (False, "[0, 1]"), (False, "same")])
def test_a_set_may_be_made_at_each_entry(roundel, tmp_path, victim, removes, new):
    entry = f"""
        if {removes} and made:
            hvd.remove_process_set(made[-1])
        made.append(hvd.add_process_set({new}))
    """
    step = f"""
        if at(10, {victim}): die()
        if made[-1].included():
            assert hvd.allreduce([hvd.rank() + 1], op=hvd.Sum, process_set=made[-1])[0] == 3
    """
    command = script(
        tmp_path, before="made, same = [], hvd.ProcessSet([0, 1])", entry=entry, step=step, size=3
    )
    result = roundel.run(*THREE, "--min-np", 2, *command)
    assert RIGHT_TOTAL in result.stdout
    assert "Traceback" not in result.stderr


def test_sets_from_init_return_with_their_members(roundel, tmp_path):
    start = "sets += [hvd.ProcessSet([0, 1]), hvd.ProcessSet([2, 3])]"
    before = "team = sets[0] if sets[0].included() else sets[1]"
    entry = """
        if team.included():
            hosts = hvd.allgather_object(os.environ["HOROVOD_HOSTNAME"][-1], process_set=team)
            print("size", hvd.size(), "team", *sorted(hosts))
        hvd.barrier()  # If no step is left, one team could otherwise exit in the other's allgather.
    """
    hosts = ",".join(f"127.0.0.{number}:1" for number in range(1, 5))
    command = script(tmp_path, start=start, before=before, entry=entry, step=KILL, size=4)
    result = roundel.run("-H", hosts, "--min-np", 1, *command)
    assert [result.stdout.count(f"size 4 team {team}\n") for team in ("1 2", "3 4")] == [4, 4]
    assert set(re.findall("size 3 team (.*)", result.stdout)) <= {"3 4"}


def run_torch(roundel, source, *flags, status=0):
    head = "import signal, torch, roundel.torch as hvd\nif True:"
    return roundel.run(*flags, sys.executable, "-c", head + source, status=status, timeout=200)


def test_an_optimizer_whose_set_is_gone_is_an_error(roundel):
    source = """
        hvd.init()
        team = hvd.add_process_set([0])
        weight = torch.nn.Parameter(torch.ones(1))
        optimizer = hvd.DistributedOptimizer(torch.optim.SGD([weight], 0.1), process_set=team)
        hvd.remove_process_set(team)
        weight.sum().backward()
        optimizer.step()
    """
    hosts = ("-np", 2)
    assert "has been removed, or has lost a member" in run_torch(roundel, source, *hosts, status=1).stderr


def test_a_step_that_is_cut_short_leaves_nothing_behind_and_all_ranks_have_one_state(roundel):
    """Rank 2 dies between a scaler's two steps, one of them fused. The result is that of one process."""
    source = """
        hvd.init()

        def make(wrap):
            torch.manual_seed(0)
            nets = torch.nn.ModuleList([torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)])
            nets.append(torch.nn.BatchNorm1d(2))
            optimizers = [torch.optim.SGD(nets[0].parameters(), 0.1)]
            optimizers.append(torch.optim.SGD(nets[1].parameters(), 0.1, fused=True))
            optimizers[1].register_step_pre_hook(wrap)
            return nets, optimizers, torch.amp.GradScaler("cpu")

        def step(nets, optimizers, scaler):
            assert nets.training
            nets[2](torch.randn(8, 2) + 10 * hvd.rank())
            nets.eval()
            for net, optimizer in zip(nets, optimizers):
                scaler.scale(net(torch.ones(2, 4)).square().mean()).backward()
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
            nets.train()

        def meet(*_):
            if state.step == 3 and hvd.rank() == 2:
                signal.raise_signal(signal.SIGKILL)
            hvd.barrier()

        nets, optimizers, scaler = make(meet)
        state = hvd.elastic.TorchState(nets, optimizers[0], second=optimizers[1], scaler=scaler, step=0)

        @hvd.elastic.run
        def train(state):
            print("mean at", state.step, nets[2].running_mean.tolist())
            while state.step < 6:
                step(nets, optimizers, scaler)
                state.step += 1
                state.commit()

        train(state)
        alone = make(lambda *_: None)
        for _ in range(6):
            step(*alone)
        torch.testing.assert_close(nets[:2].state_dict(), alone[0][:2].state_dict(), rtol=0, atol=0)
    """
    result = run_torch(roundel, source, *THREE, "--min-np", 2, "--on-failure", "ban-host")
    first, second = re.findall("mean at 3 (.*)", result.stdout)
    assert first == second
