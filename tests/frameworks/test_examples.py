"""The examples on Fashion-MNIST, and the manual's snippets."""

import re
import sys

import pytest

from harness.paths import ROOT

EXAMPLES = ROOT / "examples" / "python"
MXNET = ROOT / ".venv" / "mxnet" / "bin" / "python"


@pytest.mark.parametrize(
    ("python", "name", "backend"),
    [
        (sys.executable, "train_tensorflow.py", "tensorflow"),
        (sys.executable, "train_keras.py", "tensorflow"),
        (sys.executable, "train_keras.py", "torch"),
        (MXNET, "train_mxnet.py", ""),
    ],
)
def test_an_example_learns(roundel, python, name, backend):
    result = roundel.run(
        "-np", 2, python, EXAMPLES / name, "--epochs", 1, env={"KERAS_BACKEND": backend}, timeout=110
    )
    assert float(result.lines(0)[-1].removeprefix("test accuracy: ")) > 0.8


@pytest.mark.parametrize(("python", "page"), [(sys.executable, "tensorflow.md"), (MXNET, "mxnet.md")])
def test_the_manuals_snippets_run_as_printed(roundel, tmp_path, python, page):
    snippets = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / page).read_text())
    assert snippets
    (tmp_path / "manual.py").write_text("\n".join(snippets))
    roundel.run("-np", 2, python, "manual.py", timeout=110)
