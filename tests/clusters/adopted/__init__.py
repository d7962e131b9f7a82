"""What the tests of workers that mpirun, srun or torchrun has started share."""

import json
from pathlib import Path

import pytest

from adopted.numpy_worker import fit
from harness import ROOT

# It has mpi4py.
PYTHON = ROOT / ".venv" / "mpi" / "bin" / "python"
NUMPY_WORKER = [str(PYTHON), str(Path(__file__).with_name("numpy_worker.py"))]
TORCH_WORKER = str(Path(__file__).with_name("torch_worker.py"))


def check_training(output, hosts):
    """`hosts` has each rank's. Returns what the ranks have reported."""
    reports = [json.loads(line) for line in output.splitlines() if line.startswith('{"place"')]
    reports.sort(key=lambda report: report["place"])
    assert [report["host"] for report in reports] == list(hosts), output
    for rank, (report, host) in enumerate(zip(reports, hosts, strict=True)):
        assert report["place"][:4] == [rank, len(hosts), hosts[:rank].count(host), hosts.count(host)]
        assert report["weights"] == pytest.approx(fit(), rel=1e-12)
    return reports
