"""Where the programs are that the cases run."""

import os
from pathlib import Path

from comparison.failure import Failure

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("ROUNDEL_BUILD_DIR", ROOT / "build")).resolve()


def bench_program(name: str) -> str:
    path = BUILD / "bench" / name
    if not path.exists():
        raise Failure(f"{path} is missing. Run scripts/setup bench.")
    return str(path)
