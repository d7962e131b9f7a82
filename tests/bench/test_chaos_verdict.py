"""`bench/chaos training` draws the kills that it promises, and passes no job that lacks one or is wrong."""

import dataclasses

import pytest

from comparison.failure import Failure
from training_chaos import trace, verdict
from training_chaos.plan import RECOVERY_PHASES, Kill, Scenario, read_plan
from training_chaos.trace import Event
from training_chaos.trial import Trial

PAIR = Scenario(layouts=["ddp"], slots=(1, 1), phases=["backward"])
KILL = Kill("backward", 0, 3, 0.5, False)


def events(phase="backward", resumed=3, result="bits"):
    return [
        Event(phase, 10, "a", 0, 2, 3),
        Event("killed", 10, "a", 0, 2, 3, {"kill": 0, "place": "there", "bystanders": []}),
        Event("restore", 11, "b", 1, 2, 3),
        Event("resumed", 11, "b", 1, 2, resumed),
        Event("finished", 11, "b", 1, 2, 7, result),
        Event("finished", 12, "a", 0, 2, 7, "bits"),
    ]


def test_every_seed_hits_each_phase_rank_0_and_a_host():
    scenario = Scenario(layouts=["ddp"])
    plans = [scenario.draw_kills(seed) for seed in range(100)]
    assert plans[7] == scenario.draw_kills(7)
    assert len(set(map(tuple, plans))) == 100
    for kills in plans:
        assert sorted(kill.phase for kill in kills) == sorted(scenario.phases)
        assert sum(kill.takes_host for kill in kills) == 1
        assert any(kill.rank == 0 for kill in kills)
        assert kills[0].phase not in RECOVERY_PHASES


@pytest.mark.parametrize(
    ("changes", "happened", "complaint"),
    [
        ({}, events()[2:], "these have happened: "),
        ({}, events(phase="forward"), "has hit"),
        ({}, events(resumed=0), "went back to step 0"),
        ({}, [*events(), Event("forward", 13, "a", 0, 2, 4)], "nobody killed"),
        ({"has_spare": True}, events(), "no spare"),
        ({"resizes": True}, events(), "never shrank"),
    ],
)
def test_a_job_that_was_not_disturbed_as_planned_fails(changes, happened, complaint):
    assert verdict.check_kills(PAIR, [KILL], events()) == ["rank 0 in backward of step 3 (there)"]
    with pytest.raises(Failure, match=complaint):
        verdict.check_kills(dataclasses.replace(PAIR, **changes), [KILL], happened)


def test_other_bits_on_one_rank_fail_and_name_the_seed():
    def launch(_, folder):
        for event in events(result="other bits" if read_plan(folder)[1] else "bits"):
            trace.append(folder, event)
        return ""

    with pytest.raises(Failure, match=r"(?s)^seed 5 .*rank 1 ends with other bits"):
        Trial(PAIR, launch).run(5)


@pytest.mark.parametrize("difference", [1e-6, float("nan"), None])
def test_more_than_rounding_fails(difference):
    verdict.check_within_rounding([0.0, 1e-13])
    with pytest.raises(Failure, match="differ from one process"):
        verdict.check_within_rounding([0.0, difference])
