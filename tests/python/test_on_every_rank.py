"""Runs the tests of on_every_rank/ in each worker of real jobs."""

from pathlib import Path

import pytest

from harness.every_rank import check_on_every_rank

FOLDER = Path(__file__).with_name("on_every_rank")


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("hosts", "suites"),
    [
        ("localhost:2", ["collectives", "backend", "training", "drift", "lightning", "compile"]),
        ("localhost:2,127.0.0.2:1", ["collectives", "backend", "training", "drift", "lightning"]),
        ("localhost:2,127.0.0.2:1", ["tensor_kinds", "drawn_loops"]),
    ],
)
def test_on_every_rank(roundel, tmp_path, hosts, suites):
    files = [FOLDER / f"check_{suite}.py" for suite in suites]
    env = {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "compiled"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_VEC_ISA_OK": "0",  # These two save a minute of compiling.
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }
    check_on_every_rank(roundel, hosts, files, env)
