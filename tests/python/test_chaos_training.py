"""Random kills do not change what a PyTorch job learns. `bench/chaos training` has more jobs and seeds."""

import pytest

from training_chaos import local
from training_chaos.plan import Scenario
from training_chaos.trial import Trial

SCENARIOS = {
    "ddp": Scenario(
        layouts=["ddp"], slots=(2, 1), has_spare=True, phases=("backward", "vote", "update", "restore")
    ),
    "sharded": Scenario(layouts=["fsdp2", "hsdp"], saves_by="commit", phases=("forward", "commit", "rejoin")),
    "gloo": Scenario(layouts=["fsdp2"], slots=(1, 1), backend="gloo", phases=["backward"]),
    "resize": Scenario(layouts=["ddp", "fsdp2", "hsdp"], resizes=True, phases=["backward"]),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", SCENARIOS)
def test_kills_leave_the_result_as_it_is(roundel, name):
    def launch(scenario, folder):
        result = roundel.start(*local.arguments(scenario), env=local.VARIABLES, cwd=folder).wait(
            280, linger=10
        )
        assert result.status == 0, result
        return result.stderr

    assert len(Trial(SCENARIOS[name], launch).run(seed=0)) >= len(SCENARIOS[name].phases)
