"""A scenario's job on this checkout's build."""

from pathlib import Path

from comparison.build_folder import ROOT
from comparison.job import Job
from comparison.libraries import ROUNDEL
from comparison.python_cases import ENVIRONMENT, PROGRAMS, PYTHON
from training_chaos.plan import Scenario

TRAINERS = ("lightning", "transformers")
VARIABLES = ENVIRONMENT | {"PYTHONPATH": str(ROOT / "bench"), "HF_HUB_OFFLINE": "1"}


def arguments(scenario: Scenario) -> list[str]:
    """Those of `roundel run`."""
    worker = "chaos_trainers.py" if scenario.layouts[0] in TRAINERS else "chaos_loop.py"
    return ["-np", str(scenario.size), *scenario.flags(), PYTHON, str(PROGRAMS / worker)]


def launch(scenario: Scenario, folder: Path) -> str:
    seconds = 900 if scenario.layouts[0] in TRAINERS else 240
    command = ["timeout", "--foreground", str(seconds), *ROUNDEL.launcher(), *arguments(scenario)]
    return Job(["env", f"--chdir={folder}", *command], VARIABLES, deadline_seconds=seconds + 60).run().output
