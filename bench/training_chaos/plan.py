"""What a job trains and where, and the kills that a seed draws for it."""

import dataclasses
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# `vote` is the entry of update(), `update` the optimizer's step, and `commit` the exit or commit().
STEP_PHASES = ("forward", "backward", "vote", "update", "commit")
# From the failure until the elastic function is called again, and from there until it has the state.
RECOVERY_PHASES = ("rejoin", "restore")
_MOST_STEPS_BETWEEN_KILLS = 4


@dataclass(frozen=True)
class Kill:
    phase: str
    rank: int
    steps: int  # Since the last recovery. A kill in a recovery hits the one after the kill before it.
    fraction: float  # Of the phase's shortest length so far.
    takes_host: bool


@dataclass(frozen=True, kw_only=True)
class Scenario:
    # Any of ddp, fsdp2 and hsdp, which then share one state; or else lightning or transformers alone.
    layouts: Sequence[str]
    slots: Sequence[int] = (2, 2)  # Of each host, but for that of the spare.
    saves_by: str = "update"  # Or commit.
    has_spare: bool = False
    backend: str = "roundel"
    resizes: bool = False  # It goes on with fewer ranks until the replacement has come.
    phases: Sequence[str] = (*STEP_PHASES, *RECOVERY_PHASES)  # One kill in each.

    @property
    def size(self) -> int:
        return sum(self.slots)

    @property
    def steps(self) -> int:
        return sum(phase in STEP_PHASES for phase in self.phases) * (_MOST_STEPS_BETWEEN_KILLS + 1) + 2

    def flags(self) -> list[str]:
        """For `roundel run`, besides -np. The disk is for a second kill that takes a shard's last copy."""
        slots = [*self.slots, *[1] * self.has_spare]
        hosts = ",".join(f"127.0.0.{number}:{count}" for number, count in enumerate(slots, 1))
        fewest = max(self.size - 2, 1) if self.resizes else self.size
        return [
            *("--min-np", str(fewest), "-H", hosts),
            *("--spares", "1") * self.has_spare,
            *("--checkpoint-dir", "saved", "--checkpoint-interval", "5"),
            *("--blacklist-cooldown-range", "1", "1"),
        ]

    def draw_kills(self, seed: int) -> list[Kill]:
        """Among them are one of rank 0 and, if no recovery is to be hit after it, one of a whole host."""
        draws = random.Random(f"{seed} {self}")
        in_steps = [phase for phase in self.phases if phase in STEP_PHASES]
        in_recoveries = [phase for phase in self.phases if phase in RECOVERY_PHASES]
        followers = [*in_recoveries, "host", *[""] * len(in_steps)][: len(in_steps)]
        draws.shuffle(in_steps)
        draws.shuffle(followers)
        of_rank_0 = draws.choice(in_steps)
        kills: list[Kill] = []
        for phase, follower in zip(in_steps, followers, strict=True):
            rank = 0 if phase == of_rank_0 else draws.randrange(self.size)
            # Or else the kill might come together with the one before it.
            follows_recovery_kill = bool(kills) and kills[-1].phase in RECOVERY_PHASES
            steps = draws.randint(2 if follows_recovery_kill or not kills else 0, _MOST_STEPS_BETWEEN_KILLS)
            kills.append(Kill(phase, rank, steps, draws.random(), follower == "host"))
            if follower in RECOVERY_PHASES:
                # The last rank is gone from a job that has shrunk.
                others = [other for other in range(self.size - self.resizes) if other != rank]
                kills.append(Kill(follower, draws.choice(others), 0, draws.random(), False))
        return kills


def write_plan(folder: Path, scenario: Scenario, kills: Sequence[Kill]) -> None:
    plan = [dataclasses.asdict(scenario), [dataclasses.asdict(kill) for kill in kills]]
    (folder / "plan.json").write_text(json.dumps(plan))


def read_plan(folder: Path) -> tuple[Scenario, list[Kill]]:
    scenario, kills = json.loads((folder / "plan.json").read_text())
    return Scenario(**scenario), [Kill(**kill) for kill in kills]
