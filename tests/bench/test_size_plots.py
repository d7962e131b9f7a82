"""What bench/plot makes of the cases that are measured against size."""

import json
from xml.etree import ElementTree

import pytest

from comparison import plot


def row(size, ratio, form="in-place", cores=None, rounds=3):
    return {
        "form": form,
        "bytes": size,
        "cores": cores,
        "median_seconds": {"roundel": 2e-6, "mpich": 2e-6 * ratio},
        "rounds": {"roundel": rounds, "mpich": 3},
        "rival": "mpich",
        "ratio": ratio,
        "target": 1,
        "met": ratio >= 1,
    }


@pytest.fixture
def summarise(tmp_path, capsys):
    def run(*documents):
        paths = [tmp_path / f"{number}.json" for number in range(len(documents))]
        for path, rows in zip(paths, documents, strict=True):
            path.write_text(json.dumps({"cases": [{"name": "tcp", "rows": rows}]}))
        plot.main([*map(str, paths), str(tmp_path)])
        return capsys.readouterr().out.splitlines()[-1].split(" | ")[2:5]

    return run


def test_the_summary_names_every_size_that_misses(summarise, tmp_path):
    plain = [row(8, 0.999), row(64, 0.5), row(256, 3), row(1024, 0.9)]
    assert summarise([*plain, row(8, 1.5, "in-place/rewritten")]) == [
        "0.50x to 3.00x; **misses 8 B to 64 B, 1 KiB**",
        "1.50x to 1.50x",
        "2.00 µs",
    ]
    assert len(ElementTree.parse(tmp_path / "tcp.svg").findall("{*}circle")) == 5


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ([row(8, 2, cores="near"), row(8, 0.5, cores="far")], "0.50x to 0.50x; **misses 8 B**"),
        ([row(8, 2, cores="near"), row(8, 0.5, cores="far", rounds=1)], "2.00x to 2.00x"),
        ([row(8, 2, cores="mixed")], "2.00x to 2.00x; `mixed` at 1 of 1 sizes"),
    ],
)
def test_the_worse_distance_of_the_cores_counts_unless_it_has_a_lone_round(summarise, rows, verdict):
    assert summarise(rows)[0] == verdict


def test_a_later_file_replaces_a_case(summarise):
    assert summarise([row(8, 2)], [row(8, 3)])[0] == "3.00x to 3.00x"
