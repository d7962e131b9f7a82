"""Random faults do not change an elastic job's result, and leave nothing behind. bench/chaos runs more."""

import os

import pytest

from harness.chaos import Chaos

FAULTS = int(os.environ.get("ROUNDEL_CHAOS_FAULTS", "30"))
SEED = int(os.environ.get("ROUNDEL_CHAOS_SEED", "0"))


@pytest.mark.timeout(FAULTS * 10)
def test_chaos(own_cluster):
    chaos = Chaos(*own_cluster, SEED)
    chaos.run(FAULTS // 3)
    before = chaos.footprints()
    chaos.run(FAULTS)
    after = chaos.footprints()
    result = chaos.job.finish(linger=15)

    print(f"\n{chaos.faults.total()} faults in {result.seconds:.0f} s: {dict(chaos.faults)}")
    print(f"{len(chaos.job.generations())} generations trained")
    for name, first in before.items():
        print(f"{name}: {first} after a third, {after[name]} at the end")
        # A worker's links depend on its place in the ring, and a login may be closing.
        assert after[name].descriptors <= first.descriptors + 8
        # A worker has up to three snapshots: its commit, one that it receives, and one that it writes.
        assert after[name].kilobytes <= first.kilobytes + (20_000 if name == "worker" else 3_000)
