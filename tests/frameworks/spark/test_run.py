"""horovod.spark.run."""

import io
import os
import signal
import subprocess
import sys

import horovod.spark
import pytest
import tomllib

from harness import ROOT


@pytest.mark.parametrize("count", [2, 3])
def test_workers_run_in_the_executors(spark, count, monkeypatch):
    large = os.urandom(1 << 20)

    def work(first, second):
        import horovod.numpy as hvd

        hvd.init()
        print("out", hvd.rank())
        print("error", file=sys.stderr)
        variables = [os.environ.get(name) for name in ("GIVEN", "HOROVOD_OWN", "OF_THE_DRIVER")]
        total = int(hvd.allreduce(first + second, op=hvd.Sum))
        return (hvd.rank(), hvd.local_size(), total, variables, large), os.getcwd()

    monkeypatch.setenv("HOROVOD_OWN", "1")
    monkeypatch.setenv("OF_THE_DRIVER", "1")
    stdout, stderr, text = io.StringIO(), io.StringIO(), "a 'b' $c"
    results = horovod.spark.run(
        work, (1,), {"second": 2}, count, env={"GIVEN": text}, stdout=stdout, stderr=stderr
    )
    assert [each for each, _ in results] == [
        (rank, count, 3 * count, [text, "1", None], large) for rank in range(count)
    ]
    assert all(spark.sparkContext.applicationId in folder for _, folder in results)
    assert sorted(stdout.getvalue().splitlines()) == [f"[{rank}]<stdout>:out {rank}" for rank in range(count)]
    assert stderr.getvalue().count("<stderr>:error") == count


def test_a_file_that_spark_has_shipped_can_be_imported(spark, tmp_path):
    (tmp_path / "shipped.py").write_text("ANSWER = 42")
    spark.sparkContext.addPyFile(str(tmp_path / "shipped.py"))
    stderr = io.StringIO()
    assert horovod.spark.run(lambda: __import__("shipped").ANSWER, num_proc=1, stderr=stderr) == [42]
    assert "init()" not in stderr.getvalue()


def test_a_failure_names_its_rank(spark):
    def work():
        return 1 / (int(os.environ["RANK"]) - 1)

    with pytest.raises(RuntimeError, match=r"(?s)rank 1 .*exited with status 1.*ZeroDivisionError"):
        horovod.spark.run(work, num_proc=2)


def test_the_job_ends_with_the_task_that_has_its_agent(spark):
    bench = str(ROOT / "bench")

    def work():
        sys.path.append(bench)
        from comparison.pidfd import Pidfd

        task = Pidfd(os.getpid())
        while "\0pyspark.daemon\0" not in task.read("cmdline"):
            task = task.parent()
        task.send_signal(signal.SIGKILL)
        signal.pause()

    with pytest.raises(RuntimeError, match=r"127\.0\.0\.1"):
        horovod.spark.run(work, num_proc=1)


def test_too_few_cores(spark):
    with pytest.raises(TimeoutError, match=r"running [0-4] of the job's 5 tasks.*lower num_proc"):
        horovod.spark.run(os.getpid, num_proc=5, start_timeout=2)
    assert len(horovod.spark.run(os.getpid, num_proc=4)) == 4


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("pass", "there is no active SparkContext; make one first"),
        ("sys.modules['pyspark'] = None", "its spark-submit; elsewhere run: pip install 'pyspark>=3.5'"),
        ("import pyspark; pyspark.__version__ = '3.4.1+vendor.0'", "needs PySpark 3.5 or later, and /"),
    ],
)
def test_without_spark(before, message):
    program = f"import sys; {before}; import horovod.spark; horovod.spark.run(print)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert message in done.stderr


def test_the_extra_replaces_nothing_of_a_vendors():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["spark"]
    assert all(name.isalpha() and name != "pyspark" for name in extra)
