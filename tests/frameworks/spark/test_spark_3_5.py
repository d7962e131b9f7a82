"""Two of this folder's tests on Spark 3.5. `scripts/test long` runs all but Keras's there."""

import os
import subprocess

import pyspark
import pytest

from harness.paths import ROOT

CHOSEN = [
    "test_torch_estimator.py::test_a_pipeline_is_saved_fitted_and_saved_again",
    "test_torch_estimator.py::test_a_transform_keeps_the_other_columns_and_tells_null_from_nan",
]


@pytest.mark.skipif(pyspark.__version__.startswith("3."), reason="these tests run on Spark 3.5 already")
@pytest.mark.timeout(400)
def test_on_spark_3_5(tmp_path):
    python = ROOT / ".venv" / "spark-3.5" / "bin" / "python"
    command = [python, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path}", *CHOSEN]
    folder, env = os.path.dirname(__file__), os.environ | {"ROUNDEL_TEST_SPARK_MASTER": "local[2]"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=380)
    assert f" {len(CHOSEN)} passed" in done.stdout, done.stdout + done.stderr
