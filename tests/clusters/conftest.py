import pytest

from slurm_cluster import GPU_NODES, GPU_TYPES, NODES, started_slurm


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with started_slurm(tmp_path_factory, NODES) as started:
        yield started


@pytest.fixture(scope="module")
def gpu_slurm(tmp_path_factory):
    with started_slurm(tmp_path_factory, GPU_NODES, GPU_TYPES) as started:
        yield started
