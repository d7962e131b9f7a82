"""Whether a job's trace shows the planned kills, no other loss, and the right result."""

from collections.abc import Sequence

from comparison.failure import Failure
from training_chaos.plan import RECOVERY_PHASES, Kill, Scenario
from training_chaos.trace import FINISHED, KILLED, RESUMED, Event

# Between weights in float64, which training moves by about 0.01.
TOLERANCE = 1e-9


def _require(condition: object, complaint: str) -> None:
    if not condition:
        raise Failure(complaint)


def results(scenario: Scenario, events: Sequence[Event]) -> list[object]:
    by_rank = {event.rank: event.detail for event in events if event.name == FINISHED}
    _require(sorted(by_rank) == list(range(scenario.size)), f"only ranks {sorted(by_rank)} have finished")
    return [by_rank[rank] for rank in range(scenario.size)]


def check_kills(scenario: Scenario, kills: Sequence[Kill], events: Sequence[Event]) -> list[str]:
    """Describes each kill as it happened."""
    deaths = [(index, event) for index, event in enumerate(events) if event.name == KILLED]
    numbers = [event.detail["kill"] for _, event in deaths]
    _require(numbers == list(range(len(kills))), f"of {len(kills)} kills, these have happened: {numbers}")
    described = []
    for number, (kill, (index, death)) in enumerate(zip(kills, deaths, strict=True)):
        words = f"rank {death.rank}{' and its host' * kill.takes_host} in {kill.phase} of step {death.step}"
        last = [event.name for event in events if event.pid == death.pid][-2:]
        _require((death.rank, last) == (kill.rank, [kill.phase, KILLED]), f"{kill} has hit {death} in {last}")
        # Two losses in a row may take a shard and its copy. After one, the disk must not be needed.
        if not any(each.phase in RECOVERY_PHASES for each in kills[number : number + 2]):
            again = {event.pid for event in events[index:] if event.name == "restore"}
            step = next(
                event.step for event in events[index:] if event.name == RESUMED and event.pid in again
            )
            _require(step >= death.step - 1, f"after the kill of {words}, the job went back to step {step}")
        described.append(f"{words} ({death.detail['place']})")

    ended = {event.pid for event in events if event.name in (KILLED, FINISHED)}
    ended |= {pid for _, death in deaths for pid in death.detail["bystanders"]}
    lost = {event.pid: event for event in events if event.pid not in ended}
    # Gloo and NCCL cannot always free a survivor from its wait, and it is then replaced.
    _require(not lost or scenario.backend != "roundel", f"workers that nobody killed are gone: {lost}")
    if scenario.has_spare:
        places = {(event.rank, event.host) for event in events}
        _require(len(places) > scenario.size, "no spare has taken a rank to another host")
    if scenario.resizes:
        _require(
            any(event.name == "commit" and event.size < scenario.size for event in events), "it never shrank"
        )
    return described + [f"rank {event.rank} was replaced though not killed" for event in lost.values()]


def check_same_bits(actual: Sequence[object], undisturbed: Sequence[object]) -> None:
    for rank, (own, wanted) in enumerate(zip(actual, undisturbed, strict=True)):
        _require(own == wanted, f"rank {rank} ends with {own}, but in an undisturbed run with {wanted}")


def check_within_rounding(differences: Sequence[object]) -> None:
    is_close = all(isinstance(each, float) and each < TOLERANCE for each in differences)
    _require(is_close, f"the ranks differ from one process by {differences}")
