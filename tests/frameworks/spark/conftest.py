"""A real Spark on loopback: two executors, each with two cores and a made-up GPU. A task gets half of it."""

import os
import sys
import warnings
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

from harness.processes import living_processes
from harness.waiting import wait_until

MARK = "ROUNDEL_TEST_SPARK"
# The first to ask has GPU 10, and the second GPU 3.
DISCOVERY = """#!/bin/sh
mkdir "$0.asked" 2>/dev/null && gpu=10 || gpu=3
echo '{"name": "gpu", "addresses": ["'$gpu'"]}'
"""


def marked(mark):
    return [p for p in living_processes() if p.environment.get(MARK) == mark and p.pid != os.getpid()]


def cluster_settings(home):
    discovery = Path(home, "discovery")
    discovery.write_text(DISCOVERY)
    discovery.chmod(0o700)
    return {
        "spark.master": "local-cluster[2,2,1024]",
        "spark.worker.resource.gpu.discoveryScript": str(discovery),
        "spark.worker.resource.gpu.amount": 1,
        "spark.executor.resource.gpu.amount": 1,
        "spark.task.resource.gpu.amount": 0.5,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.cores.max": 4,
    }


@pytest.fixture(scope="session")
def spark_variables(tmp_path_factory):
    """Executors work in Spark's home, so it gets one of its own."""
    home = tmp_path_factory.mktemp("spark")
    for part in ("bin", "jars", "python"):
        (home / part).symlink_to(Path(pyspark.__file__).with_name(part))
    (home / "RELEASE").touch()
    return {
        MARK: str(home),
        "SPARK_HOME": str(home),
        "SPARK_LOCAL_DIRS": str(home / "scratch"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
        "SPARK_SCALA_VERSION": "2.12" if pyspark.__version__.startswith("3.") else "2.13",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",  # These start faster.
    }


@pytest.fixture(scope="session")
def _session(spark_variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in spark_variables.items():
            patch.setenv(name, value)
        master = os.environ.get("ROUNDEL_TEST_SPARK_MASTER")  # One with no executors starts faster.
        settings = {"spark.master": master} if master else cluster_settings(spark_variables["SPARK_HOME"])
        settings |= {
            "spark.default.parallelism": 2,
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.task.maxFailures": 1,
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.warehouse.dir": spark_variables["SPARK_HOME"],
        }
        session = SparkSession.builder.config(map=settings).getOrCreate()
    java = session.sparkContext._gateway.proc
    yield session
    session.stop()
    java.stdin.close()
    java.wait(60)
    wait_until(
        lambda: not marked(spark_variables[MARK]), lambda: f"an end of {marked(spark_variables[MARK])}", 60
    )


@pytest.fixture
def spark(_session, spark_variables):
    """After the test, no agent or worker may be left, and no task."""

    def left():
        ours = [p for p in marked(spark_variables[MARK]) if "ROUNDEL_SPARK_FOLDER" in p.environment]
        return ours + list(_session.sparkContext.statusTracker().getActiveJobsIds())

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Spark has given one GPU")
        yield _session
    wait_until(lambda: not left(), lambda: f"an end of {left()}", 30)
