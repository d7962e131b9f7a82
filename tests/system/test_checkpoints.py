"""Commits on disk: a new job of any size goes on from the newest whole one."""

import contextlib
import json
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest

from harness import program, wait_until
from harness.elastic import HANG, ElasticJob, undisturbed

FIXTURE = Path(__file__).parent / "fixtures" / "checkpoint_v1"
FLAGS = ("--checkpoint-dir", "saved", "--checkpoint-interval", 0)
RARELY = ("--checkpoint-dir", "saved", "--checkpoint-interval", 3600)
THREE = ("-H", "localhost:1,127.0.0.2:1,127.0.0.3:1")
STEPS_PER_EPOCH = 42


def train(roundel, workers, epochs, *settings, status=0):
    return roundel.run(
        "-np", workers, *FLAGS, program("elastic_samples"), f"epochs={epochs}", *settings, status=status
    )


def files(folder):
    return sorted((folder / "saved").glob("*.roundel"))


def newest_commit(folder):
    return int(files(folder)[-1].stem[7:])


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
        path.write_bytes(path.read_bytes()[:8] + struct.pack("<Q", 3) + path.read_bytes()[16:])
    assert "has format 3, which is from a later release" in train(roundel, 2, 2, status=1).stderr
    for path in files(tmp_path):
        path.write_bytes(b"junk")
    assert "is whole; to start afresh, move them away" in train(roundel, 2, 2, status=1).stderr
    assert [path.read_bytes() for path in files(tmp_path)] == [b"junk"] * 2


def test_the_verdict_names_the_rank_that_cannot_read_the_checkpoint(roundel, tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "commit-000000000005.roundel").write_text("junk")
    for flags in (THREE, (*THREE, "--min-np", 1)):
        verdict = roundel.run(*flags, *FLAGS, program("elastic_samples"), status=1).verdict
        assert re.search(r"(?s)job failed after [^:]*: rank 0 on localhost .*is whole", verdict)
        assert "going on" not in verdict


@contextlib.contextmanager
def small_disk(cluster, folder, options):
    folder.mkdir()
    cluster.run("h1", f"mount -t tmpfs -o {options} small {folder}")
    try:
        yield
    finally:
        cluster.run("h1", f"umount --lazy {folder}")


def test_a_disk_needs_room_for_two_and_with_less_keeps_its_last_checkpoint(ssh, cluster, tmp_path):
    folder = tmp_path / "saved"
    command = ("-H", "h1:2", *FLAGS, program("elastic_samples"), "ballast=1")
    newest = f"commit-{2 * STEPS_PER_EPOCH:012}.roundel"
    with small_disk(cluster, folder, "size=2500k"):
        assert ssh.run(*command, "epochs=1", "step_us=2000").stderr == ""
        # As a writer leaves it that is killed.
        cluster.run("h1", f"cd {folder}; mv $(ls | head -1) commit-000000000999.roundel.part1")
        assert "No space" not in ssh.run(*command, "epochs=2").stderr
        fill = f"cd {folder}; ls | head -1 | xargs rm; cat /dev/zero > filler || cksum {newest}"
        before = cluster.run("h1", fill)
        result = ssh.run(*command, "epochs=3")
        assert cluster.run("h1", f"cd {folder}; cksum commit*") == before
    assert result.stderr.count("No space left on device; training goes on") == 1
    assert result.lines(0)[-1] == undisturbed(3)


@pytest.mark.parametrize(
    ("options", "cause"), [("ro", "Read-only file system"), ("size=500k", "No space left")]
)
def test_a_folder_that_cannot_be_written_fails_the_job_at_its_start(ssh, cluster, tmp_path, options, cause):
    with small_disk(cluster, tmp_path / "saved", options):
        job = ElasticJob(ssh, "-H", "h1:2", "--min-np", 1, *FLAGS, settings="ballast=1")
        result = job.job.wait()
    assert result.status == 1
    assert re.search(f"{cause}.*; give --checkpoint-dir a folder", result.verdict)


def test_a_store_that_can_neither_rename_nor_delete(roundel, tmp_path):
    command = ("-np", 2, "--checkpoint-dir", "saved", program("object_store"), program("elastic_samples"))
    roundel.run(*command, "epochs=1")
    torn = tmp_path / "saved" / "commit-000000000050.roundel"
    torn.write_bytes(files(tmp_path)[-1].read_bytes()[:-9])
    result = roundel.run(*command, "epochs=2")
    assert f"resumed from the checkpoint of commit {STEPS_PER_EPOCH}" in result.verdict
    assert result.stderr.count("the folder will keep growing") == 1
    assert result.lines(0)[-1] == undisturbed(2)
    assert newest_commit(tmp_path) == 2 * STEPS_PER_EPOCH
    assert not list((tmp_path / "saved").glob("*.part*"))


def test_a_second_job_is_kept_out_of_the_folder_even_after_rank_0_has_moved(roundel, tmp_path):
    job = ElasticJob(roundel, "-np", 2, "--min-np", 1, *FLAGS)
    job.await_size(2)
    job.workers()[0].kill()
    job.await_size(2)
    assert "another job is writing checkpoints to" in train(roundel, 1, 1, status=1).verdict
    job.finish()


@pytest.mark.parametrize("keep", [1, 4])
def test_keep(roundel, tmp_path, keep):
    roundel.run(
        "-np", 1, *FLAGS, "--checkpoint-keep", keep, program("elastic_samples"), "epochs=2", "step_us=9000"
    )
    assert len(files(tmp_path)) == keep
    assert newest_commit(tmp_path) == 2 * STEPS_PER_EPOCH


def test_the_flag_warns_when_the_program_has_no_state(roundel):
    assert "--checkpoint-dir has had no effect" in roundel.run("-np", 1, *FLAGS, "true").verdict


def ask(launcher, job, subcommand, *words, status=0):
    return launcher.run(*words, "--job", job.job.launcher.pid, subcommand=subcommand, status=status)


def commit_now(launcher, job):
    job.size_now()
    return json.loads(ask(launcher, job, "status", "--json").stdout)["commit"]


def test_checkpoint_now(roundel, tmp_path):
    job = ElasticJob(roundel, *THREE, *RARELY, settings="ballast=20")
    job.await_size(3)
    for _ in range(5):
        before = commit_now(roundel, job)
        written = int(ask(roundel, job, "checkpoint", "now").stdout.split()[-1])
        assert newest_commit(tmp_path) == written >= before
    roundel.run("verify", "saved", subcommand="checkpoint")
    job.finish()

    job = ElasticJob(roundel, "-np", 1)
    job.await_size(1)
    assert "start it with --checkpoint-dir" in ask(roundel, job, "checkpoint", "now", status=1).stderr
    job.finish()


def end_allocation(job):
    """A scheduler signals its own tasks, which are the launcher and the agents."""
    agents = [job.job.parent_of(worker) for worker in job.workers()]
    job.job.launcher.terminate()
    for agent in agents:
        agent.kill(signal.SIGTERM)


@pytest.mark.parametrize(
    ("flags", "end", "status"),
    [
        ((), lambda job: job.job.launcher.send_signal(signal.SIGTERM), 143),
        (("--min-np", 1), lambda job: job.job.launcher.send_signal(signal.SIGINT), 130),
        (("--min-np", 1), lambda job: job.job.launcher.kill(), -9),
        ((), lambda job: job.workers("localhost")[0].kill(), 137),
        (("--min-np", 3, "--on-failure", "ban-host"), lambda job: job.workers("localhost")[0].kill(), 137),
        (("--hang-timeout", 2), lambda job: job.workers("localhost")[0].kill(HANG), 125),
        (
            ("--min-np", 1, "--host-timeout", 60),
            lambda job: (job.workers("localhost")[0].kill(signal.SIGSTOP), job.job.launcher.terminate()),
            143,
        ),
        (("--min-np", 1), end_allocation, 143),
    ],
    ids=["SIGTERM", "Ctrl-C", "launcher killed", "static", "no slots", "hang", "rank 0 stopped", "scheduler"],
)
def test_the_newest_commit_is_written_before_the_job_ends(roundel, tmp_path, flags, end, status):
    job = ElasticJob(roundel, *THREE, *flags, *RARELY, settings="ballast=5")
    job.await_size(3)
    before = commit_now(roundel, job)
    end(job)
    assert job.job.wait(linger=20).status == status
    assert newest_commit(tmp_path) >= before > 0
    roundel.run("verify", "saved", subcommand="checkpoint")


def test_and_before_it_waits_for_slots(roundel, tmp_path):
    job = ElasticJob(roundel, "-np", 2, *RARELY, hosts="localhost:1 127.0.0.2:1")
    job.await_size(2)
    job.list_hosts("127.0.0.2:1")
    job.job.wait_for("has written the checkpoint of commit")
    written = newest_commit(tmp_path)
    job.list_hosts("127.0.0.2:2")
    assert int(job.await_size(2)["step"]) == written
    job.finish()


def test_and_before_a_restart(roundel):
    job = ElasticJob(roundel, *THREE, "--max-restarts", 1, *RARELY)
    job.await_size(3)
    before = commit_now(roundel, job)
    job.workers("localhost")[0].kill()
    assert int(job.await_size(3)["step"]) >= before
    job.finish()


@pytest.mark.parametrize("on_failure", ["replace", "ban-host"])
def test_a_job_whose_workers_all_die_resumes_by_itself(roundel, on_failure):
    job = ElasticJob(roundel, *THREE, "--min-np", 1, "--on-failure", on_failure, *RARELY)
    job.await_size(3)
    written = int(ask(roundel, job, "checkpoint", "now").stdout.split()[-1])
    workers = job.workers()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for worker in workers:
            worker.kill(number)
    job.await_size(3)
    assert f"resumed from the checkpoint of commit {written}\n" in job.finish().verdict


def test_but_does_not_start_afresh_where_the_folder_is_not_shared(ssh, cluster, tmp_path):
    with small_disk(cluster, tmp_path / "saved", "size=1m"):
        job = ElasticJob(ssh, "-np", 1, *FLAGS, hosts="h1:1")
        job.await_size(1)
        listing = f"ls {tmp_path}/saved"
        wait_until(lambda: re.search(r"[1-9]\d+.roundel", cluster.run("h1", listing)), "some checkpoints")
        (worker,) = job.workers()
        worker.kill(HANG)
        job.list_hosts("h2:1")
        wait_until(lambda: job.workers("h2"), "a newcomer")
        worker.kill()
        result = job.job.wait()
    assert result.status == 125
    assert "give --checkpoint-dir a folder that all hosts share" in result.verdict


def test_a_checkpoint_of_format_1_opens_whole(roundel, tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "saved")
    result = train(roundel, 3, 3)
    assert f"resumed from the checkpoint of commit {STEPS_PER_EPOCH}\n" in result.verdict
    assert result.lines(0)[-1] == undisturbed(3)
