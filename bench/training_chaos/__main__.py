"""The scenarios of `bench/chaos training`, and its options."""

import argparse
import signal
import sys
import time

from comparison.failure import Failure
from training_chaos import local
from training_chaos.plan import RECOVERY_PHASES, Scenario
from training_chaos.trial import Trial

_WITHOUT_VOTE = ("forward", "backward", "update", "commit", *RECOVERY_PHASES)


def _scenarios() -> dict[str, Scenario]:
    scenarios: dict[str, Scenario] = {}
    for layout in ("ddp", "fsdp2", "hsdp"):
        scenarios |= {
            layout: Scenario(layouts=[layout], has_spare=True),
            f"{layout}-commit": Scenario(layouts=[layout], saves_by="commit", phases=_WITHOUT_VOTE),
            f"{layout}-gloo": Scenario(layouts=[layout], backend="gloo", has_spare=True),
            f"{layout}-resize": Scenario(layouts=[layout], resizes=True),
        }
    for trainer in local.TRAINERS:
        phases = ("forward", "backward", "update", "commit", "restore")
        scenarios[trainer] = Scenario(layouts=[trainer], slots=(1, 1), phases=phases)
    return scenarios


def main() -> int:
    scenarios = _scenarios()
    parser = argparse.ArgumentParser(prog="bench/chaos training", epilog=f"scenarios: {', '.join(scenarios)}")
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="default: all")
    parser.add_argument("--seed", type=int, default=1, help="the first (1)")
    parser.add_argument("--seeds", type=int, default=3, help="how many for each scenario (3)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in scenarios]:
        parser.error(f"there is no scenario {unknown[0]!r}; choose from {', '.join(scenarios)}")
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    # So that the job under way is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    trials = {name: Trial(scenarios[name], local.launch) for name in options.names or scenarios}
    failed, passed, kills = [], 0, 0
    for seed in range(options.seed, options.seed + options.seeds):
        for name, trial in trials.items():
            begun = time.monotonic()
            try:
                lines = trial.run(seed)
            except Failure as error:
                print(f"FAILED {name}, {error}", flush=True)
                failed.append(f"bench/chaos training {name} --seed {seed} --seeds 1")
                continue
            passed += 1
            kills += len(scenarios[name].phases)
            print(
                f"passed {name}, seed {seed}, in {time.monotonic() - begun:.0f} s",
                *lines,
                sep="\n  ",
                flush=True,
            )
    print(f"{passed} jobs with {kills} kills passed, and {len(failed)} failed")
    sys.stdout.writelines(f"  {command}\n" for command in failed)
    return bool(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
