"""The example on Fashion-MNIST, and the manual's snippets."""

import re
import runpy
import sys

import pytest

from harness.paths import ROOT

pytestmark = pytest.mark.timeout(300)


def test_the_example_learns(spark, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples" / "python")
    monkeypatch.setattr(sys, "argv", ["", f"--store={tmp_path}", "--rows=5000"])
    runpy.run_path(str(ROOT / "examples" / "python" / "train_spark.py"))
    assert float(capsys.readouterr().out.rpartition("test accuracy: ")[2]) > 0.75


def test_the_manuals_snippets_run_as_printed(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs" / "spark.md").read_text())), names)
    assert names["ranks"] == [0, 1]
    assert names["module"].weight.equal(names["trained"].getModel().weight)
