"""Every worker of a job runs these tests, in the same order. test_on_every_rank.py starts the jobs."""

import pytest

from roundel.common import basics


@pytest.fixture(autouse=True)
def _joined():
    basics.init()
