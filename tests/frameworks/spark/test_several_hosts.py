"""A standalone Spark whose executors are on two hosts of the test cluster."""

import contextlib
import os
import subprocess
import sys

import pytest

MASTER = "spark://head:7077"
DRIVER = f"""
import horovod.spark, pyspark

def work():
    import socket, horovod.numpy as hvd
    hvd.init()
    return socket.gethostname(), hvd.local_size(), hvd.cross_size(), int(hvd.allreduce(1, op=hvd.Sum))

with pyspark.SparkContext("{MASTER}", "test", conf=pyspark.SparkConf().set("spark.ui.enabled", "false")):
    print(sorted(horovod.spark.run(work, num_proc=3, start_timeout=120)))
"""


@pytest.mark.timeout(300)
def test_each_host_gets_one_agent(own_cluster, spark_variables, tmp_path):
    _, cluster = own_cluster
    env = {
        name: value for name, value in (os.environ | spark_variables).items() if "SPARK_LOCAL_" not in name
    }
    env["SPARK_LOCAL_DIRS"] = str(tmp_path / "scratch")

    with contextlib.ExitStack() as stack:

        def start(host, name, *arguments):
            command = [f"{env['SPARK_HOME']}/bin/spark-class", f"org.apache.spark.deploy.{name}", *arguments]
            log = stack.enter_context((tmp_path / f"{host}.log").open("wb"))
            daemon = subprocess.Popen(
                [*cluster.on_host(host, tmp_path), *command], env=env, stdout=log, stderr=log
            )
            stack.enter_context(daemon)
            stack.callback(daemon.kill)  # What is left on a host ends with the cluster.

        start("head", "master.Master")
        for host, cores in (("h1", "2"), ("h2", "1")):
            start(host, "worker.Worker", "--cores", cores, "--memory", "1g", "--work-dir", host, MASTER)
        driver = cluster.on_head([sys.executable, "-c", DRIVER], tmp_path)
        done = subprocess.run(driver, env=env, capture_output=True, text=True, timeout=200)
    assert done.stdout == "[('h1', 2, 1, 3), ('h1', 2, 2, 3), ('h2', 1, 2, 3)]\n", done.stderr[-4000:]
