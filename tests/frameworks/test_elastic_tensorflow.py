"""Elastic jobs of TensorFlow and Keras that lose a worker in the middle of a step, and gain one."""

import shutil
import sys
from pathlib import Path

import pytest

WORKER = Path(__file__).with_name("elastic_worker.py")


@pytest.mark.parametrize("kind", ["tape", "v1", "keras"])
def test_training_ends_as_in_one_process(roundel, kind):
    result = roundel.run("-np", 3, "--min-np", 2, sys.executable, WORKER, kind, timeout=110)
    assert result.stdout.count(":2 workers from step 3\n") == 2
    assert result.stdout.count(":3 workers from step 6\n") == 3
    assert result.stdout.count(":as one process\n") == 3


def test_a_checkpoint_of_the_first_release_resumes(roundel, tmp_path):
    """It is that of a job whose only worker has died at step 4."""
    shutil.copytree(Path(__file__).with_name("fixtures") / "checkpoint_v1", tmp_path / "saved")
    (tmp_path / "died").touch()
    result = roundel.run(
        "-np", 3, "--min-np", 3, "--checkpoint-dir", "saved", sys.executable, WORKER, "keras", timeout=110
    )
    assert result.lines(0) == ["3 workers from step 3", "as one process"]
