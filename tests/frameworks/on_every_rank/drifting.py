"""For the tests of the check for drift."""

import contextlib
import warnings
from collections.abc import Iterator

from roundel.common import drift_watch, objects
from roundel.common.drift import DriftWarning

# The first check follows the eighth.
STEPS = 9


@contextlib.contextmanager
def expecting_drift(name: str | None) -> Iterator[None]:
    """One rank warns of that weight, and once. With None, no rank warns."""
    drift_watch._watches.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DriftWarning)
        yield
    drift_watch._watches.clear()
    own = [str(each.message) for each in caught if each.category is DriftWarning]
    messages = [each for part in objects.allgather_object(own) for each in part]
    assert len(messages) == (name is not None), messages
    assert all(f"{name} is not the same" in each for each in messages), messages
