"""Commits on disk: a new job of any size goes on from the newest whole one."""

import shutil
import struct
from pathlib import Path

import pytest

from harness import program, wait_until
from harness.elastic import ElasticJob, undisturbed

FIXTURE = Path(__file__).parent / "fixtures" / "checkpoint_v1"
FLAGS = ("--checkpoint-dir", "saved", "--checkpoint-interval", 0)
STEPS_PER_EPOCH = 42


def train(roundel, workers, epochs, *settings, status=0):
    return roundel.run(
        "-np", workers, *FLAGS, program("elastic_samples"), f"epochs={epochs}", *settings, status=status
    )


def files(folder):
    return sorted((folder / "saved").glob("*.roundel"))


def test_a_job_that_lost_everything_is_resumed_by_one_of_another_size(roundel, tmp_path):
    job = ElasticJob(roundel, "-np", 3, "--min-np", 1, *FLAGS)
    wait_until(lambda: files(tmp_path) and files(tmp_path)[-1].name > "commit-000000000050", "a checkpoint")
    job.job.kill()
    job = ElasticJob(roundel, "-H", "localhost:1,127.0.0.2:1", *FLAGS)
    assert int(job.await_size(2)["step"]) >= 50
    assert "resumed from the checkpoint of commit" in job.finish().verdict
    assert len(list((tmp_path / "saved").iterdir())) == 2


def test_the_last_commit_is_on_disk_when_the_job_ends(roundel, tmp_path):
    roundel.run("-np", 2, "--checkpoint-dir", "saved", program("elastic_samples"), "epochs=2")
    assert [path.name for path in files(tmp_path)] == [
        "commit-000000000000.roundel",
        f"commit-{2 * STEPS_PER_EPOCH:012}.roundel",
    ]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-100], "it is cut short"),
        (lambda data: b"", "it is cut short"),
        (lambda data: data[:5000] + bytes([data[5000] ^ 1]) + data[5001:], "its checksum is wrong"),
        (lambda data: data[:40] + b"\xff" * 8 + data[48:], "its list of contents is malformed"),
        (lambda data: bytes(len(data)), "it does not begin as one does"),
    ],
)
def test_a_torn_file_is_passed_over_for_the_older_one(roundel, tmp_path, spoil, words):
    train(roundel, 1, 1)
    older, newest = files(tmp_path)
    newest.write_bytes(spoil(newest.read_bytes()))
    result = train(roundel, 2, 2)
    assert f"passing over the checkpoint {newest}: {words}" in result.stderr
    assert f"resumed from the checkpoint of commit {int(older.stem[7:])}\n" in result.verdict
    assert result.lines(0)[-1] == undisturbed(2)


def test_a_job_does_not_start_afresh_over_checkpoints_that_it_cannot_use(roundel, tmp_path):
    train(roundel, 1, 1)
    assert (
        "the saved state has 'ballast' as uint8 [0], but this worker has uint8 [1000000]"
        in train(roundel, 2, 2, "ballast=1", status=1).stderr
    )
    for path in files(tmp_path):
        path.write_bytes(path.read_bytes()[:8] + struct.pack("<Q", 2) + path.read_bytes()[16:])
    assert "has format 2, which is from a later release" in train(roundel, 2, 2, status=1).stderr
    for path in files(tmp_path):
        path.write_bytes(b"junk")
    assert "is whole; to start afresh, move them away" in train(roundel, 2, 2, status=1).stderr
    assert [path.read_bytes() for path in files(tmp_path)] == [b"junk"] * 2


def test_a_full_disk_is_one_warning_and_loses_nothing_older(ssh, cluster, tmp_path):
    folder = tmp_path / "saved"
    folder.mkdir()
    command = ("-H", "h1:2", *FLAGS, program("elastic_samples"))
    cluster.run("h1", f"mount -t tmpfs -o size=256k small {folder}")
    try:
        ssh.run(*command, "epochs=1")
        before = cluster.run("h1", f"cat /dev/zero > {folder}/filler || cksum {folder}/commit*")
        result = ssh.run(*command, "epochs=2")
        assert cluster.run("h1", f"cksum {folder}/commit*") == before
    finally:
        cluster.run("h1", f"umount {folder}")
    assert result.stderr.count("No space left on device; training goes on") == 1
    assert result.lines(0)[-1] == undisturbed(2)


def test_a_checkpoint_of_format_1_opens_whole(roundel, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "saved")
    result = train(roundel, 3, 3)
    assert f"resumed from the checkpoint of commit {STEPS_PER_EPOCH}\n" in result.verdict
    assert result.lines(0)[-1] == undisturbed(3)
