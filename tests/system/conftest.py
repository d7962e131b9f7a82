"""Fixtures for the system tests.

def test_ranks(roundel):
    result = roundel.run("-np", 2, "sh", "-c", "echo $RANK")
    assert result.lines(1) == ["1"]

def test_a_death(ssh):
    job = ssh.start("-H", "h1:1,h2:1", program("my_worker"))
    job.wait_for("ready", count=2)
    job.worker(1).kill()
    assert job.wait().status == 137
"""

from harness.fixtures import *  # noqa: F403
