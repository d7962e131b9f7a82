"""The parts of scripts/gpu-check, which says how to use it. This file needs no PyTorch."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from comparison.failure import Failure
from training_chaos.plan import Scenario
from training_chaos.trial import Trial

HERE = Path(__file__).resolve().parent
PART_SECONDS = 440  # With the first probe and the end of a job that overruns, less than 8 minutes.
# NCCL lets ranks share a GPU only if each claims a host of its own.
AS_HOSTS = ["env", "NCCL_NET=Socket", "NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1"]
AS_HOSTS += ["sh", "-c", 'NCCL_HOSTID=worker$$ exec "$@"', "-"]


class Check:
    def __init__(self, arguments):
        self.arguments = arguments
        self.results = {"stand_in": arguments.stand_in, "cases": []}
        self.python_env = dict(each.split("=", 1) for each in arguments.python_env)
        self.gpus = 4
        self.part = ""
        self.deadline = time.monotonic() + 25

    def launch(self, ranks, command, seconds, flags=(), env=None, cwd=None):
        """Gives the status and the output."""
        seconds = max(min(seconds, self.deadline - time.monotonic()), 0.01)
        apart = AS_HOSTS if ranks > self.gpus or "-H" in flags else []
        variables = [f"{name}={value}" for name, value in (env or {}).items()]
        job = [
            self.arguments.roundel,
            "run",
            "-np",
            ranks,
            "--grace-period",
            2,
            *flags,
            *apart,
            "env",
            *variables,
        ]
        with tempfile.TemporaryDirectory() as folder:
            done = subprocess.run(
                ["timeout", "--foreground", "--kill-after=5", str(seconds), *map(str, [*job, *command])],
                cwd=cwd or folder,
                env={**os.environ, "TMPDIR": folder},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        late = f"\ngpu-check: stopped after {seconds:.0f} s" if done.returncode == 124 else ""
        return done.returncode, done.stdout + late

    def record(self, name, outcome, output="", **figures):
        case = {"part": self.part, "name": name, "outcome": outcome, **figures}
        shown = ", ".join(
            f"{key} {value:.4g}" if type(value) is float else f"{key} {value}"
            for key, value in figures.items()
        )
        print(f"{outcome:8}{name}" + (f": {shown}" if shown else ""), flush=True)
        if outcome == "FAILED":
            print(output[-6000:], flush=True)
            case["output"] = output[-20000:]
        self.results["cases"].append(case)
        self.arguments.json.write_text(json.dumps(self.results, indent=1) + "\n")

    def program(self, name, seconds, ranks, command, flags=(), is_right=lambda status, output: status == 0):
        status, output = self.launch(
            ranks, [self.arguments.programs / command[0], *command[1:]], seconds, flags
        )
        rows = re.findall(r"(?m)<stdout>:(.+?) +([\d.]+) GB/s +([\d.]+) GB/s +([\d.]+)%(?: +(\d+)%)?", output)
        keys = ("gb_per_s", "peer_gb_per_s", "percent", "target")
        figures = {
            row[0]: {key: float(text) for key, text in zip(keys, row[1:], strict=True) if text}
            for row in rows
        }
        targets = [row["percent"] >= row["target"] for row in figures.values() if "target" in row]
        if targets:
            figures["met"] = all(targets)
        passes = is_right(status, output) and not re.search("WRONG RESULT|abort did not end", output)
        self.record(name, "passed" if passes else "FAILED", output, **figures)

    def cases(self, title, ranks, names, options=(), flags=(), env=None):
        """After a failure, a new job takes the rest."""
        names = [name for name in names if self.arguments.only in name]
        env = {"WORKERS": ranks, **self.python_env, **(env or {})}
        while names:
            status, output = self.launch(
                ranks, [sys.executable, HERE / "worker.py", *options, *names], 400, flags, env
            )
            ended = [json.loads(line) for line in re.findall(r"(?m)<stdout>:case: (.*)$", output)]
            if status != 0 and len(ended) == len(names):
                ended.pop()  # Somebody must answer for a job that fails at its end.
            if recovery := re.search(
                r"SIGKILL.*going on with .* after (\d+) ms(?: \((\d+) ms for NCCL)?", output
            ):
                for case in ended:
                    case.update(recovery_ms=int(recovery[1]), nccl_ms=int(recovery[2] or 0))
            for case in [*ended, {"name": "".join(names[len(ended) :][:1]), "outcome": "FAILED"}][
                : len(names)
            ]:
                words = case.pop("name").partition(".case_")[2].replace("_", " ")
                self.record(f"{words} ({title})", output=output, **case)
            names = names[len(ended) + 1 :]

    def chaos(self, name, scenario):
        def launch(scenario, folder):
            command = [sys.executable, HERE / "chaos_on_gpu.py"]
            status, output = self.launch(
                scenario.size, command, 200, scenario.flags(), self.python_env, folder
            )
            if status != 0:
                raise Failure(output)
            return output

        if self.arguments.only in name:
            try:
                self.record(name, "passed", kills=Trial(scenario, launch).run(self.arguments.seed))
            except Failure as error:
                self.record(name, "FAILED", str(error), seed=self.arguments.seed)

    def probe(self):
        self.part = "probe"
        listing = [self.arguments.roundel, "run", "--check-build"]
        self.results["host"] = subprocess.run(listing, capture_output=True, text=True).stdout
        print(self.results["host"])
        self.program("one rank uses a GPU", 20, 1, ["gpu_steps", "steps=1"])
        plan = [self.arguments.roundel, "run", "--dry-run", "-np", "auto", "true"]
        count = re.match(r"\d+", subprocess.run(plan, capture_output=True, text=True).stdout)
        self.results["gpus"] = self.gpus = int(count[0]) if count else 1


def cases_in(*modules):
    return [
        f"{module}.{name}"
        for module in modules
        for name in re.findall(r"(?m)^def (case_\w+)", (HERE / f"{module}.py").read_text())
    ]


def library(check):
    def names_the_victim(status, output):
        return status == 137 and len(re.findall(r"(?m)^\[[01]\].* failed: rank 2 on .* SIGKILL", output)) == 2

    def recovers(status, output):
        return status == 0 and re.search("rank 2 on .* SIGKILL.* going on with", output)

    is_small = check.arguments.stand_in
    check.program("the pack kernel beside a copy", 20, 1, ["pack_bandwidth", *([4, 1] if is_small else [])])
    check.program(
        "a rank killed inside an allreduce",
        40,
        3,
        ["gpu_steps", "pair=1", "victim=2"],
        is_right=names_the_victim,
    )
    check.program(
        "no garbage from one that has finished at its launch",
        40,
        3,
        ["gpu_steps", "launch=1", "victim=2"],
        is_right=lambda status, output: status == 137,
    )
    elastic = ["gpu_steps", "elastic=1", "steps=10", "victim=2"]
    check.program("an elastic job that loses a rank there", 40, 3, elastic, ["--min-np", 2], recovers)
    for ranks, seconds in ((2, 120), (3, 180)):
        check.program(
            f"conformance with {ranks} ranks", seconds, ranks, ["gpu_conformance", "--abort", "~[cpu]"]
        )
    if check.gpus > 1:
        command = ["allreduce_beside_nccl", *([1] if is_small else [])]
        check.program("allreduce beside NCCL", 40, 2 if is_small else check.gpus, command)


def pytorch(check):
    names = cases_in("step_cases", "state_cases", "collective_cases")
    check.cases("static, no set_device", 2, names)
    check.cases(
        "elastic, set_device",
        2,
        names + cases_in("lightning_cases"),
        ["--set-device"],
        ["--min-np", 2, "--reset-limit", 3],
    )


def backend(check):
    check.cases("2 ranks", 2, cases_in("backend_cases"), ["--set-device"])


def training(check):
    plain, disturbed = cases_in("training_cases")
    check.cases("2 ranks", 2, [plain])
    check.cases("2 ranks", 2, [disturbed], flags=["--min-np", 1, "--reset-limit", 2])
    pinned = {"ROUNDEL_COMMIT_MEMORY": "host"}
    check.cases(
        "3 ranks, pinned commits",
        3,
        [disturbed],
        ["--set-device"],
        ["--min-np", 2, "--reset-limit", 2],
        pinned,
    )


def shards(check):
    for kind in ("sharded", "in-place"):
        for fewest in (3, 2):
            check.program(
                f"{kind} state that goes on with {fewest} of 3 ranks",
                60,
                3,
                ["gpu_partitioned", kind],
                ["--min-np", fewest],
                lambda status, output, size=fewest: status == 0 and f"with {size} from step 3" in output,
            )


def chaos(check):
    """Each sum is between 2 ranks, so its bits do not depend on NCCL's order."""
    pair = {"slots": (1, 1), "phases": ("backward", "commit", "restore")}
    check.chaos("fsdp2 ends in the same bits", Scenario(layouts=["fsdp2"], **pair))
    check.chaos("ddp ends in the same bits", Scenario(layouts=["ddp"], has_spare=True, **pair))
    on_nccl = "ddp and fsdp2 on PyTorch's own nccl end in the same bits"
    if not check.arguments.stand_in:
        check.chaos(on_nccl, Scenario(layouts=["ddp", "fsdp2"], backend="nccl", **pair))
    elif check.arguments.only in on_nccl:
        check.record(on_nccl, "skipped", reason="PyTorch links the real NCCL")
    check.chaos("hsdp ends in the same bits", Scenario(layouts=["hsdp"], phases=("forward", "update")))
    shrinking = Scenario(layouts=["fsdp2"], slots=(2, 1), resizes=True, phases=["backward"])
    check.chaos("shrinking and growing match one process", shrinking)


def speed(check):
    *steps, commit = cases_in("speed_cases")
    ranks = 2 if check.arguments.stand_in else max(check.gpus, 2)
    check.cases("1 rank", 1, [commit], ["--set-device"])
    check.cases(f"{ranks} ranks", ranks, steps, ["--set-device"])


PARTS = {part.__name__: part for part in (library, pytorch, backend, training, shards, chaos, speed)}


def main():
    parser = argparse.ArgumentParser(prog="scripts/gpu-check")
    parser.add_argument("--roundel", type=Path, required=True)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--launcher-env", action="append", default=[])
    parser.add_argument("--python-env", action="append", default=[])
    parser.add_argument("--stand-in", action="store_true")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--only", default="")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("parts", nargs="*")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    os.environ.update(each.split("=", 1) for each in arguments.launcher_env)
    try:
        arguments.json.write_text("{}\n")
    except OSError as error:
        parser.error(f"cannot write {arguments.json}: {error.strerror}; name another file with --json")
    check = Check(arguments)
    if not arguments.stand_in:
        check.probe()
        if check.results["cases"][0]["outcome"] == "FAILED":
            return "scripts/gpu-check: one rank cannot use a GPU; see its message above"
    probes = len(check.results["cases"])
    for name in arguments.parts or PARTS:
        print(f"\n==== {name}", flush=True)
        check.part, check.deadline = name, time.monotonic() + PART_SECONDS
        PARTS[name](check)
    outcomes = [case["outcome"] for case in check.results["cases"]]
    if len(outcomes) == probes:
        parser.error(f"no case has {arguments.only!r} in its name")
    missed = sum(case.get("met") is False for case in check.results["cases"])
    counts = ", ".join(f"{outcomes.count(each)} {each.lower()}" for each in ("passed", "FAILED", "skipped"))
    print(f"\n{counts}; {missed} missed a target. The results are in {arguments.json}")
    return "FAILED" in outcomes


if __name__ == "__main__":
    sys.exit(main())
