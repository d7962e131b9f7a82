import pytest

from harness.fixtures import cluster, roundel  # noqa: F401
from slurm_cluster import GPU_NODES, NODES, started_slurm


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with started_slurm(tmp_path_factory, NODES) as started:
        yield started


@pytest.fixture(scope="module")
def gpu_slurm(tmp_path_factory):
    with started_slurm(tmp_path_factory, GPU_NODES) as started:
        yield started
