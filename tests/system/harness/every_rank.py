"""Runs pytest in each worker of a job."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.jobs import Launcher

_OPTIONS = ("-x", "-q", "--tb=short", "--disable-warnings", "--show-capture=no", "-p", "no:cacheprovider")


def check_on_every_rank(
    launcher: Launcher,
    hosts: str,
    files: Sequence[Path],
    env: Mapping[str, str] | None = None,
    python: object = sys.executable,
) -> None:
    """Each rank has its own tmp_path."""
    pytest = [python, "-m", "pytest", *_OPTIONS, f"--confcutdir={files[0].parent}", "--timeout=300", *files]
    command = ["sh", "-c", 'exec "$@" --basetemp "rank$RANK"', "-", *pytest]
    result = launcher.run("-H", hosts, *command, env=env, timeout=380)
    assert " passed" in result.lines(0)[-1]
