"""How bench/compare counts steps and pauses under kills, and the plot of them."""

import json
from xml.etree import ElementTree

import pytest

from comparison import command_line, plot
from comparison.step_log import Step, StepLog, batches_at, seconds_to_next_step


def steps(*rows):
    """Each row has a step's number, its batches, and when it began and ended. Rank 1 ends 0.25 s later."""
    return [Step(rank, rank, *row[:3], row[3] + rank / 4) for row in rows for rank in (0, 1)]


BEFORE = [(1, 3, 0, 1), (2, 6, 1, 2), (3, 9, 2, 3)]


def test_a_step_that_was_all_but_done_does_not_end_the_pause():
    assert seconds_to_next_step(steps(*BEFORE, (4, 12, 7, 8)), killed=2.5, until=20) == 5.75


def test_a_step_that_went_on_without_the_victim_ends_it():
    assert seconds_to_next_step(steps(*BEFORE, (4, 11, 3, 5), (5, 13, 5, 6)), killed=3.5, until=20) == 1.75


def test_a_repeated_step_ends_it_but_is_kept_only_once():
    restarted = steps(*BEFORE, (2, 6, 9, 10), (3, 9, 10, 11), (4, 12, 11, 12))
    assert seconds_to_next_step(restarted, killed=3.5, until=20) == 6.75
    assert batches_at(restarted, [3.5, 10.5, 12.5]) == [9, 6, 12]


def test_a_job_that_never_returns_has_no_pause():
    assert seconds_to_next_step(steps(*BEFORE), killed=3.5, until=20) is None


def test_half_a_line_waits_for_its_end(tmp_path):
    log = StepLog(tmp_path / "steps")
    for text in ("0 7 1 3 0.5 1.5\n1 8 1 3 0.5 1", "0 7 1 3 0.5 1.5\n1 8 1 3 0.5 1.75\n"):
        (tmp_path / "steps").write_text(text)
        log.read()
    assert [step.ended for step in log.steps] == [1.5, 1.75]


def test_a_run_too_short_for_a_kill_is_refused(capsys):
    with pytest.raises(SystemExit):
        command_line.main(["--no-setup", "--cases", "kills", "--seconds", "5"])
    assert "a kill every 15 s" in capsys.readouterr().err


def test_the_plot_gives_each_share_of_the_undisturbed_run(tmp_path, capsys):
    results, svg = tmp_path / "results.json", tmp_path / "plot.svg"
    series = [
        {"library": name, "progress": [[[0, 0], [300, count]]], "readings": {"kills": [20]}}
        for name, count in {"undisturbed": 1000, "roundel": 899, "torchft": 600, "torchrun": 500}.items()
    ]
    results.write_text(json.dumps({"cases": [{"name": "kills", "series": series}]}))
    plot.main([str(results), str(svg)])
    assert {"Roundel: 89%", "torchft: 60%", "torchrun: 50%"} < set(
        ElementTree.parse(svg).getroot().itertext()
    )

    results.write_text(json.dumps({"cases": []}))
    with pytest.raises(SystemExit):
        plot.main([str(results), str(svg)])
    assert "is not from bench/compare --cases kills" in capsys.readouterr().err
