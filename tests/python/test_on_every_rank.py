"""Runs the tests of on_every_rank/ in each worker of real jobs."""

import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("on_every_rank")


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("hosts", "suites"),
    [
        ("localhost:2", ["collectives", "training", "lightning", "compile"]),
        ("localhost:2,127.0.0.2:1", ["collectives", "training", "lightning"]),
    ],
)
def test_on_every_rank(roundel, tmp_path, hosts, suites):
    files = [FOLDER / f"check_{suite}.py" for suite in suites]
    options = [
        "-x",
        "-q",
        "--tb=short",
        "--disable-warnings",
        "--show-capture=no",
        "-p",
        "no:cacheprovider",
        f"--confcutdir={FOLDER}",
    ]
    script = 'exec "$@" --basetemp "rank$RANK"'
    env = {
        "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "compiled"),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_VEC_ISA_OK": "0",  # These two save a minute of compiling.
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }
    command = ["sh", "-c", script, "-", sys.executable, "-m", "pytest", *options, "--timeout=300", *files]
    result = roundel.run("-H", hosts, *command, env=env, timeout=380)
    assert " passed" in result.lines(0)[-1]
