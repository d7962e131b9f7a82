"""Stalls and timeouts in named groups, and of sends and receives."""

import pytest

from harness import program

WARN = "--stall-check-warning-time-seconds"
HOSTS = ("-H", "localhost:1,127.0.0.2:2")
WAITS = [
    ("barrier", "idle", "barrier #1 of group 'pipe'"),
    ("send", "idle", "send to rank 1 with tag 3 in group 'pipe'"),
    ("recv", "idle", "receive from rank 1 with tag 4 in group 'pipe'"),
    ("any", "idle", "receive from any rank with tag 4 in group 'pipe'"),
    ("barrier", "absent", "the creation of group 'pipe'"),
]


@pytest.mark.parametrize(("first", "second", "title"), WAITS)
def test_a_timeout_fails_the_operation_and_names_the_missing_rank(roundel, first, second, title):
    result = roundel.run(*HOSTS, program("waiting_group"), 1000, first, second, "done", status=1)
    [error] = result.lines(0)
    assert error.startswith(f"{title} failed: {title} has waited ")
    assert error.endswith(" s for rank 1 on 127.0.0.2, so its timeout on rank 0 has run out")
    assert f"Missing ranks:\n  1: [{title}]\n    rank 1 on 127.0.0.2 is running" in result.verdict
    assert result.seconds > 1


def test_a_stall_in_a_group_is_reported_without_the_ranks_outside_it(roundel):
    job = roundel.start(*HOSTS, WARN, 1, program("waiting_group"), 0, "recv", "idle", "done")
    job.wait_for("Missing ranks:\n  1: [receive from rank 1 with tag 4 in group 'pipe']\n")
    assert "rank 2" not in job.output().verdict


def test_a_send_and_a_receive_with_different_tags_are_both_shown(roundel):
    job = roundel.start("-np", 3, WARN, 1, program("waiting_group"), 0, "send", "recv", "done")
    job.wait_for("  0: [receive from rank 0 with tag 4 in group 'pipe']\n")
    job.wait_for("  1: [send to rank 1 with tag 3 in group 'pipe']\n")


@pytest.mark.parametrize("action", ["send", "any"])
def test_waiting_for_a_rank_that_has_destroyed_the_group_fails_with_no_timeout(roundel, action):
    result = roundel.run(*HOSTS, program("waiting_group"), 0, action, "done", "done", status=1)
    assert "cannot finish on rank 0: rank 1 destroyed the group" in result.lines(0)[0]


def test_a_posted_receive_that_nobody_waits_for_does_not_time_out(roundel):
    assert roundel.run(*HOSTS, program("waiting_group"), 1000, "post", "late", "done").verdict == ""


def test_any_wait_for_a_rank_that_has_done_its_work_fails_with_no_timeout(roundel):
    result = roundel.run(*HOSTS, program("waiting_group"), 0, "barrier", "linger", "linger", status=1)
    assert "the creation of group 'pipe' cannot finish on rank 0: rank 1 " in result.lines(0)[0]
    assert "rank 1 on 127.0.0.2 has reached the end of its program" in result.verdict
