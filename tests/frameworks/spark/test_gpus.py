"""The GPUs that Spark gives to tasks. They are made up, and NCCL is the stand-in."""

import io
import os
import warnings

import horovod.spark
import pytest
from horovod.spark.task import get_available_devices

from harness import BUILD
from roundel.spark import gpus

STEPS = BUILD / "tests" / "gpu" / "stand_in" / "gpu_steps"


def places(count, **options):
    """For each rank: its visible GPUs, those of get_available_devices(), and its local rank."""

    def work():
        import horovod.numpy as hvd

        hvd.init()
        return os.environ["CUDA_VISIBLE_DEVICES"], get_available_devices(), hvd.local_rank()

    return horovod.spark.run(work, num_proc=count, **options)


def test_a_plain_task_gets_sparks_addresses_and_the_driver_none(spark):
    tasks = spark.sparkContext.parallelize(range(4), 4).barrier()
    assert sorted(tasks.mapPartitions(lambda _: get_available_devices()).collect()) == ["10", "10", "3", "3"]
    assert get_available_devices() == []


def test_halves_of_different_gpus_are_found_by_local_rank_too(spark):
    warnings.filterwarnings("error", "Spark has given one GPU")
    assert places(2) == [("3,10", ["0"], 0), ("3,10", ["1"], 1)]
    assert places(3, env={"CUDA_VISIBLE_DEVICES": ""}) == [("", [], rank) for rank in range(3)]


def test_workers_that_share_a_gpu_see_only_that(spark):
    with pytest.warns(RuntimeWarning, match=r"set spark\.task\.resource\.gpu\.amount to 1"):
        assert places(4) == [("3", ["0"], 0), ("3", ["0"], 1), ("10", ["0"], 2), ("10", ["0"], 3)]


@pytest.mark.skipif(not STEPS.exists(), reason="this build found no CUDA toolkit")
def test_nccl_takes_workers_that_share_a_gpu(spark, tmp_path):
    """Without a claim to a host for each, it refuses them, and the error has the advice."""
    nccl = BUILD / "tests" / "stand_in" / "libnccl_stand_in.so"
    env = {"ROUNDEL_NCCL_LIBRARY": nccl, "STAND_IN_GPUS": 1, "TMPDIR": tmp_path}
    output = io.StringIO()

    def run(*before):
        command = [*before, str(STEPS), "steps=1"]
        horovod.spark.run(lambda: os.execvp(command[0], command), num_proc=3, env=env, stdout=output)

    with pytest.raises(RuntimeError, match="exited with status 0 before the function had returned"):
        run()
    assert output.getvalue().count(":done") == 3
    with pytest.raises(RuntimeError, match=r"(?s)status 1.*choose it by get_available_devices\(\)"):
        run("env", "--unset=NCCL_HOSTID")
    assert "Duplicate GPU" in output.getvalue()


def test_a_function_that_takes_the_numbers_for_addresses_is_told(spark):
    def work():
        os.environ["CUDA_VISIBLE_DEVICES"] = get_available_devices()[0]

    errors = io.StringIO()
    horovod.spark.run(work, num_proc=1, stderr=errors)
    assert "has set CUDA_VISIBLE_DEVICES to 0, but Spark has given its task GPU" in errors.getvalue()


def test_tasks_with_several_gpus_have_all_of_theirs():
    of_agent, of_workers = gpus.variables_for("host", [["6", "7"], ["4", "5"]])
    assert of_agent == {"CUDA_VISIBLE_DEVICES": "4,6"}
    assert [list(each.values()) for each in of_workers] == [["4,6,5", "0 2"], ["4,6,7", "1 2"]]
