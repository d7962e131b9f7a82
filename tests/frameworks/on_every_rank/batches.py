"""A global batch, and this rank's share of it."""

import numpy as np

from roundel.common.basics import rank, size

ROWS = 12
_random = np.random.default_rng(0)
X = _random.normal(size=(ROWS, 4)).astype("float32")
Y = _random.normal(size=(ROWS, 2)).astype("float32")
IDS = _random.integers(0, 7, (ROWS, 2))
WEIGHTS = _random.normal(size=(4, 2)).astype("float32")


def mine(rows):
    return rows[rank() :: size()]


def assert_close(actual, expected, tolerance=2e-5):
    for one, other in zip(actual, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)
