"""The launcher as a child process."""

import contextlib
import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from roundel.command import PROGRAM

_USAGE_STATUS = 2


@contextlib.contextmanager
def launched(words: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Runs `horovodrun` with the options of Popen. An exception stops the job.

    On the way out it waits, and raises ValueError for bad arguments and RuntimeError for a failed job.
    """
    with tempfile.TemporaryDirectory() as folder:
        verdict = Path(folder, "result.json")
        command = ["horovodrun", f"--result-file={verdict}", *words]
        with subprocess.Popen(command, executable=PROGRAM, stdin=subprocess.DEVNULL, **options) as launcher:
            try:
                yield launcher
            except BaseException:
                launcher.terminate()
                raise
        if launcher.returncode == 0:
            return
        if not verdict.exists():
            kind = ValueError if launcher.returncode == _USAGE_STATUS else RuntimeError
            raise kind(
                f"the launcher ended with status {launcher.returncode}; its message is on standard error"
            )
        cause = json.loads(verdict.read_text())["cause"]
        raise RuntimeError("\n  | ".join([cause["message"], *cause["last_output"]]))
