"""`horovodrun` as a function."""

import os
import sys

from roundel.runner.launcher import launched


def run_commandline() -> None:
    """Runs `horovodrun` on `sys.argv`. Raises ValueError for bad arguments, RuntimeError for a failed job."""
    with launched(sys.argv[1:], env={**os.environ, "ROUNDEL_PYTHON": sys.executable}):
        pass
