"""Where the programs under test are."""

import os
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("ROUNDEL_BUILD_DIR", ROOT / "build")).resolve()
ROUNDEL = BUILD / "bin" / "roundel"


def program(name: str) -> Path:
    """A built program: one of tests/system/workers/, or one in build/bin/."""
    for folder in (BUILD / "tests" / "bin", BUILD / "bin"):
        if (folder / name).is_file():
            return folder / name
    raise FileNotFoundError(f"{name} is not in {BUILD}; run `cmake --build --preset release`")


def python(source: str) -> list[str]:
    """The command that runs this Python source, which may be indented."""
    return [sys.executable, "-S", "-c", textwrap.dedent(source)]


def bare_worker(source: str) -> list[str]:
    """The same, for source that speaks to its agent through workers/bare_worker.py."""
    folder = str(ROOT / "tests" / "system" / "workers")
    imports = f"import json, mmap, re, signal, subprocess, sys; sys.path.append({folder!r})"
    return python(f"{imports}\nfrom bare_worker import *\n{textwrap.dedent(source)}")
