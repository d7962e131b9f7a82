"""The comparison of torch.distributed's back ends: its jobs, its targets, and its checks of values."""

import importlib

import pytest

from comparison.build_folder import ROOT
from comparison.case import Point, Sample, Series
from comparison.catalogue import PYTHON_CASES
from comparison.command_line import main
from comparison.failure import Failure
from comparison.job import Job
from comparison.libraries import DEFAULTS
from comparison.results import Row
from comparison.sizes import MIB

WHOLE, QUIET, BUSY = (
    next(case for case in PYTHON_CASES if case.name == f"torch-backend{half}")
    for half in ("", "-quiet", "-busy")
)


def test_the_jobs_differ_only_in_the_back_ends_name():
    ours, theirs = (str(*WHOLE.jobs(library, DEFAULTS)) for library in WHOLE.libraries)
    assert ours != theirs
    assert ours.replace("time_backend.py roundel", "time_backend.py gloo") == theirs


def test_every_point_has_a_target_on_quiet_cores_and_again_on_busy_ones():
    assert WHOLE.workloads() == QUIET.workloads() | BUSY.workloads()
    assert [WHOLE.target(point) for point in QUIET.workloads()] == [15, 10, 8, 4, 4, 5, 3, 3]
    assert [WHOLE.target(point) for point in BUSY.workloads()] == [1] * 8


def test_forms_and_sizes_select_rows_and_leave_the_model_alone():
    case = WHOLE.with_sizes([MIB]).with_forms(["send_recv", "ddp/busy"])
    assert list(case.workloads().values()) == [f"send_recv:{MIB}", "ddp/busy:2048"]
    assert case.target(Point("send_recv", MIB)) is None


def test_an_unknown_form_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit):
        main(["--no-setup", "--cases", QUIET.name, "--forms", "dpp"])
    assert "has no form 'dpp'; choose from all_reduce, " in capsys.readouterr().err


def test_a_report_must_have_the_busy_half_too():
    jobs = [Job(["echo", "result 2 ddp 2048 1 2 3"], {})]
    readings = {"plain_step_seconds": 2, "whole_step_seconds": 3}
    assert WHOLE.with_forms(["ddp"]).measure(jobs) == {Point("ddp"): Sample(1, readings=readings)}
    with pytest.raises(Failure, match="did not report"):
        WHOLE.with_forms(["ddp", "ddp/busy"]).measure(jobs)


def test_a_back_end_that_slows_the_plain_step_shows_in_the_whole_step():
    series = [
        Series(library, "defaults", [Sample(added, readings={"whole_step_seconds": whole})])
        for library, added, whole in zip(WHOLE.libraries, (1, 4), (10, 5), strict=True)
    ]
    row = Row(WHOLE, Point("ddp"), series)
    assert (row.ratio, row.gauges(row)[0].value) == (4, 0.5)


@pytest.fixture
def workloads(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "bench" / "python")
    return importlib.import_module("backend_workloads")


@pytest.mark.parametrize("name", WHOLE.call_sizes)
def test_a_call_that_does_nothing_is_caught(workloads, monkeypatch, name):
    for call in ("all_reduce", "all_gather_single", "reduce_scatter_single", "send", "recv"):
        monkeypatch.setattr(workloads.dist, call, lambda *_: None)
    workload = workloads.COMMUNICATIONS[name](0, 8)
    workload.prepare()
    workload.run(3)
    with pytest.raises(SystemExit, match="wrong result"):
        workload.verify(3)


@pytest.mark.parametrize("calls", [1, 100, 1001])
def test_the_check_of_a_sum_counts_every_call(workloads, monkeypatch, calls):
    factors = iter([3] + [2] * calls)
    monkeypatch.setattr(workloads.dist, "all_reduce", lambda tensor: tensor.mul_(next(factors)))
    workload = workloads.AllReduce(0, 1024)
    workload.prepare()
    workload.run(calls)
    workload.verify(calls)
    with pytest.raises(SystemExit, match="wrong result"):
        workload.verify(calls + 1)


def test_gradients_that_were_not_averaged_are_caught(workloads):
    with pytest.raises(SystemExit, match="wrong gradients"):
        workloads.Training(0, 8).verify(workloads.Training(0, 8))
