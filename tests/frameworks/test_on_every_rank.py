"""Runs the tests of on_every_rank/ in each worker of real jobs."""

import sys
from pathlib import Path

import pytest

from harness.every_rank import check_on_every_rank
from harness.paths import ROOT

FOLDER = Path(__file__).with_name("on_every_rank")
ONE_THREAD = {"TF_NUM_INTEROP_THREADS": "1"}
TENSORFLOW = [
    "tf_collectives",
    "tf_order",
    "tf_training",
    "tf_reduced_once",
    "tf_drift",
    "tf_slices",
    "tf_gpu",
]
SUITES = {
    "tensorflow": ([*TENSORFLOW, "keras"], ONE_THREAD),
    "keras-2": (["keras", "keras_2"], {"TF_USE_LEGACY_KERAS": "1"}),
    "keras-on-torch": (["keras"], {"KERAS_BACKEND": "torch"}),
    "mxnet": (["mxnet"], {}),
}
TWO_RANKS, THREE_RANKS = "localhost:2", "localhost:2,127.0.0.2:1"


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("kind", "hosts"),
    [
        ("tensorflow", THREE_RANKS),
        ("keras-2", TWO_RANKS),
        ("keras-on-torch", THREE_RANKS),
        ("mxnet", TWO_RANKS),
        ("mxnet", THREE_RANKS),
        pytest.param("tensorflow", TWO_RANKS, marks=pytest.mark.long),
        pytest.param("keras-2", THREE_RANKS, marks=pytest.mark.long),
        pytest.param("keras-on-torch", TWO_RANKS, marks=pytest.mark.long),
    ],
)
def test_on_every_rank(roundel, kind, hosts):
    names, env = SUITES[kind]
    python = ROOT / ".venv" / "mxnet" / "bin" / "python" if kind == "mxnet" else sys.executable
    check_on_every_rank(roundel, hosts, [FOLDER / f"check_{name}.py" for name in names], env, python)
