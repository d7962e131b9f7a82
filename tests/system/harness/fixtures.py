"""The fixtures of the system tests. conftest.py shows their use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import Cluster, Launcher, Terminal
from harness.daemons import Daemons


@pytest.fixture(autouse=True)
def keep_alone(request: pytest.FixtureRequest) -> None:
    if request.node.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("must not run beside other tests; leave out -n")


@pytest.fixture
def roundel(tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Launcher]:
    """Starts jobs on this machine, in tmp_path. Whatever still runs after the test is killed."""
    with contextlib.closing(Launcher(tmp_path, tmp_path_factory.mktemp("logs"))) as launcher:
        yield launcher


@pytest.fixture
def daemons(roundel: Launcher) -> Daemons:
    """A key, and the means to start standing agents with it."""
    return Daemons(roundel)


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """The hosts h1, h2 and h3. All tests share them, so undo what you change."""
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as hosts:
        yield hosts


@pytest.fixture
def ssh(cluster: Cluster, tmp_path: Path, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Launcher]:
    """As `roundel`, but from the cluster's head, where -H can name h1, h2 and h3. Run one job at a time."""
    with contextlib.closing(Launcher(tmp_path, tmp_path_factory.mktemp("logs"), cluster)) as launcher:
        yield launcher


@pytest.fixture
def own_cluster(
    tmp_path: Path, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[tuple[Launcher, Cluster]]:
    """As `ssh` and `cluster`, for a test that changes the hosts beyond repair."""
    with (
        contextlib.closing(Cluster(tmp_path_factory.mktemp("cluster"))) as hosts,
        contextlib.closing(Launcher(tmp_path, tmp_path_factory.mktemp("logs"), hosts)) as launcher,
    ):
        yield launcher, hosts


@pytest.fixture
def terminal() -> Iterator[Terminal]:
    with contextlib.closing(Terminal()) as opened:
        yield opened


@pytest.fixture(params=["local", "ssh"])
def anywhere(request: pytest.FixtureRequest) -> tuple[Launcher, tuple[str, ...]]:
    """Runs a test twice. Gives a launcher and three host names: local ones, then those of the cluster."""
    if request.param == "local":
        return request.getfixturevalue("roundel"), ("localhost", "127.0.0.2", "127.0.0.3")
    return request.getfixturevalue("ssh"), Cluster.hosts
