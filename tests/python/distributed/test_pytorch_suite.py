"""PyTorch's own tests of a back end, with Roundel in Gloo's place.

pytorch_suite_worker.py shows how to run chosen ones by hand.
"""

import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
import torch

WORKER = Path(__file__).with_name("pytorch_suite_worker.py")

pytestmark = pytest.mark.skipif(
    torch.__version__ < "2.16",
    reason="needs PyTorch 2.16: older ones have another suite, and no full back end",
)

# The tests that fail, each with the reason. Every entry costs a new job.
KNOWN_FAILURES = {
    "gloo": dict.fromkeys(
        ["test_all_to_all", "test_all_to_all_complex", "test_all_to_all_full_group", "test_all_to_all_group"],
        "Gloo's all_to_all takes only tensors of one shape",
    ),
    "roundel": {
        "test_ddp_logging_data_cpu": "DDP logs any back end from outside PyTorch as 'custom', not 'gloo'",
    },
}

# These let a timeout expire. On Roundel that ends the job's communication, so no test can follow in that job.
EXPIRING = ["test_barrier_timeout_full_group", "test_barrier_timeout_global", "test_barrier_timeout_group"]

# A back end with more failures than this is broken, and further jobs would only take time.
MOST_FAILURES = 10


def outcomes_in(result, ranks, backend):
    """Of each test that the job reached: "passed" or "skipped" if every rank says so, and else "failed"."""
    reports = defaultdict(dict)
    for rank in range(ranks):
        for line in result.lines(rank):
            if match := re.fullmatch(r"(test_\S+) (started|passed|skipped|failed) ?(.*)", line):
                name, outcome, remark = match.groups()
                assert outcome != "passed" or remark.startswith(f"{backend},"), f"not on {backend}: {line}"
                reports[name][rank] = outcome
    outcomes = {}
    for name, by_rank in reports.items():
        said = set(by_rank.values())
        unanimous = len(by_rank) == ranks and said in ({"passed"}, {"skipped"})
        outcomes[name] = said.pop() if unanimous else "failed"
        # A rank that was ahead may have begun later tests. They are run again.
        if not unanimous:
            break
    return outcomes


def run_suite(launcher, hosts, backend):
    """Returns the outcome of every test, and the job of each that failed."""
    ranks = sum(int(host.split(":")[1]) for host in hosts.split(","))
    command = [
        "-H",
        hosts,
        *(["--torch-backend", backend] if backend != "gloo" else []),
        sys.executable,
        WORKER,
    ]
    env = {"GLOO_SOCKET_IFNAME": "lo", "TMPDIR": str(launcher.directory)}
    outcomes, failures = {}, {}

    def run_job(*arguments):
        """Whether the job came to its end."""
        result = launcher.run(*command, *arguments, env=env, status=None, timeout=400)
        reached = outcomes_in(result, ranks, backend)
        assert reached, f"the job began no test: {result}"
        outcomes.update(reached)
        last = list(reached)[-1]
        if reached[last] == "failed":
            failures[last] = result
            assert len(failures) <= MOST_FAILURES, (
                f"gave up after {list(failures)} failed; the last: {result}"
            )
            return False
        assert result.status == 0 or last in EXPIRING, (
            f"the job failed after {last} {reached[last]}: {result}"
        )
        return True

    while not run_job("--exclude", *EXPIRING, *outcomes):
        pass
    for name in EXPIRING:
        run_job(name)
    return outcomes, failures


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("backend", "hosts", "fewest"),
    [
        pytest.param("roundel", "localhost:3", 124, id="roundel-3"),
        pytest.param("roundel", "localhost:2,127.0.0.2:2", 127, id="roundel-2+2", marks=pytest.mark.long),
        # These show that a failure above is not the worker's fault.
        pytest.param("gloo", "localhost:3", 124, id="gloo-3", marks=pytest.mark.long),
        pytest.param("gloo", "localhost:2,127.0.0.2:2", 127, id="gloo-2+2", marks=pytest.mark.long),
    ],
)
def test_pytorch_suite(roundel, backend, hosts, fewest):
    outcomes, failures = run_suite(roundel, hosts, backend)
    counts = Counter(outcomes.values())
    print(dict(counts))

    known = KNOWN_FAILURES[backend]
    unexpected = {name: result for name, result in failures.items() if name not in known}
    assert not unexpected, "\n".join(f"==== {name}: {result}" for name, result in unexpected.items())
    assert not known.keys() - failures.keys(), "these no longer fail: take them out of KNOWN_FAILURES"
    assert counts["passed"] + counts["failed"] >= fewest, f"too many were skipped: {counts}"
