"""The timeline: Horovod's flag, calls and event names, in Chrome's trace format."""

import json
import os
import signal
import subprocess
import time
from collections import defaultdict

import pytest

from harness import program
from harness.elastic import ElasticJob
from harness.needs import AS_ROOT, need_namespaces


def tracks_of(path):
    """Each track's events, by its name. Checks that its spans nest and that its time never goes back."""
    events = json.loads(path.read_text())
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] in "BEX":
            tracks[names[event["pid"]]].append(event)
    for track in tracks.values():
        assert [event["ts"] for event in track] == sorted(event["ts"] for event in track)
        open_spans = []
        for event in track:
            if event["ph"] == "B":
                open_spans.append(event["name"])
            elif event["ph"] == "E":
                assert open_spans.pop() == event["name"]
        assert not open_spans
    return tracks


def spans(track):
    return [event["name"] for event in track if event["ph"] == "B"]


@pytest.mark.parametrize(
    ("hosts", "ranks", "transport"), [("localhost:1", 1, "SHM"), ("localhost:2,127.0.0.2:1", 3, "TCP")]
)
def test_every_operation_is_in_the_file_while_the_job_runs(roundel, tmp_path, hosts, ranks, transport):
    path = tmp_path / "time line.json"
    job = roundel.start(
        "-np",
        ranks,
        "-H",
        hosts,
        "--timeline-filename",
        path,
        "--timeline-mark-cycles",
        program("traced_steps"),
        "steps",
        "hold",
    )
    job.wait_for("holding", count=ranks)
    events, tracks = json.loads(path.read_text()), tracks_of(path)
    job.launcher.send_signal(signal.SIGTERM)
    job.wait()

    assert (events[0]["ph"], events[0]["pid"]) == ("M", 0)
    assert abs(events[0]["args"]["start_time_since_epoch_in_micros"] / 1e6 - time.time()) < 600
    assert any((e["name"], e["ph"], e.get("s")) == ("CYCLE_START", "i", "g") for e in events)
    weights = tracks["allreduce.weights"]
    assert spans(weights) == ["NEGOTIATE_ALLREDUCE", "ALLREDUCE", "QUEUE", f"{transport}_ALLREDUCE"] * 3
    assert sorted(e["name"] for e in weights if e["ph"] == "X") == sorted([str(r) for r in range(ranks)] * 3)
    assert weights[-1]["args"] == {"dtype": "float32", "shape": "[2, 3]"}
    assert spans(tracks["allreduce.group_2of2"])[3:] == [
        "MEMCPY_IN_FUSION_BUFFER",
        f"{transport}_ALLREDUCE",
        "MEMCPY_OUT_FUSION_BUFFER",
    ]
    assert "ADASUM" in spans(tracks['allreduce.a "name"\\\\x0a\\xff'])
    assert {"ALLGATHER", "ALLOCATE_OUTPUT"} < set(spans(tracks["allgather.rows"]))
    for name in ("alltoall.tokens", "reducescatter.shards", "broadcast.noname.1", "barrier.noname.2", "join"):
        assert name.split(".")[0].upper() in spans(tracks[name])


def test_a_program_starts_switches_and_stops_the_timeline(roundel, tmp_path):
    steps = [
        "steps",
        "start=a.json",
        "steps",
        "start=a.json",
        "steps",
        "start=b.json",
        "steps",
        "stop",
        "steps",
    ]
    roundel.run("-np", 2, program("traced_steps"), *steps, env={"HOROVOD_TIMELINE": "DYNAMIC"})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.json", "b.json"]
    assert spans(tracks_of(tmp_path / "a.json")["allreduce.weights"]).count("ALLREDUCE") == 6
    assert spans(tracks_of(tmp_path / "b.json")["allreduce.weights"]).count("ALLREDUCE") == 3
    assert "CYCLE_START" not in (tmp_path / "a.json").read_text()


def test_a_path_that_cannot_be_written_fails_init_on_every_rank(roundel):
    result = roundel.run(
        "-np", 2, program("traced_steps"), env={"HOROVOD_TIMELINE": "missing/t.json"}, status=1
    )
    for rank in (0, 1):
        assert (
            "cannot write the timeline to 'missing/t.json': No such file" in result.lines(rank, "stderr")[0]
        )


def test_a_full_disk_ends_the_timeline_whole_and_not_the_job(tmp_path):
    need_namespaces()
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=16k disk disk && "$@" && cp disk/t.json .'
    command = [
        "unshare",
        *AS_ROOT,
        "--mount",
        "sh",
        "-c",
        script,
        "-",
        program("traced_steps"),
        "start=disk/t.json",
        *["steps"] * 9,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("No space left on device; the timeline ends here") == 1
    assert "ALLREDUCE" in spans(tracks_of(tmp_path / "t.json")["allreduce.weights"])


def test_the_next_rank_0_goes_on_with_the_file(roundel, tmp_path):
    path = tmp_path / "timeline.json"
    job = ElasticJob(roundel, "-np", 2, "--min-np", 1, "--timeline-filename", path)
    job.await_size(2)
    first = job.workers()[0]
    first.kill(signal.SIGSTOP)
    with path.open("r+b") as file:  # As if it died in the middle of a line.
        file.seek(-3, os.SEEK_END)
        file.write(b',\n{"ph":"B","pi')
    first.kill()
    job.await_size(2)
    epochs = int(job.finish().stdout.split("epochs ")[1].split()[0])
    assert spans(tracks_of(path)["allreduce.counts"]).count("ALLREDUCE") >= 42 * epochs
