"""Shards and per-rank state in libroundel: copied to another host, cut anew, and written by all ranks."""

import random
import re
import shutil
import signal
import subprocess

import pytest

from harness import ROUNDEL, program, wait_until
from harness.partitioned import DIE_IN_CHANGES, DIE_IN_SYNC, WORKER, PartitionedJob, check_result, predict

HOSTS = ("localhost", "127.0.0.2")
TWO_AND_TWO = ("-H", "localhost:2,127.0.0.2:2")
THREE = ("-H", "localhost:1,127.0.0.2:1,127.0.0.3:1")
SAVED = ("--checkpoint-dir", "saved")
RARELY = (*SAVED, "--checkpoint-interval", 3600)
STYLES = ["cut=rows", "cut=columns update=1", "cut=twice", "cut=none", "cut=none update=1"]


def train(roundel, size, settings, *flags, status=0):
    return roundel.run("-np", size, *flags, program(WORKER), *settings.split(), status=status)


def commits(folder):
    return sorted((folder / "saved").glob("*.roundel"))


def checkpoint_tool(folder, verb, *words):
    command = [ROUNDEL, "checkpoint", verb, "saved", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


def await_whole(folder, size, least=0):
    def is_there():
        rows = re.findall(rf"(?m)^(\d+) .*\.roundel +{size}$", checkpoint_tool(folder, "list").stdout)
        return any(int(commit) >= least for commit in rows)

    wait_until(is_there, "a whole checkpoint")


def test_it_runs_with_no_launcher():
    done = subprocess.run(
        [program(WORKER), "steps=9"], capture_output=True, text=True, timeout=60, check=True
    )
    assert done.stdout.splitlines()[-1] == predict(9)[0]


@pytest.mark.parametrize("turns", [8, pytest.param(200, marks=pytest.mark.long)])
@pytest.mark.parametrize("style", STYLES)
def test_kills_at_any_moment_change_no_bit(roundel, style, turns):
    # With no pause, many kills fall into a vote, which then succeeds on some ranks alone.
    job = PartitionedJob(roundel, *TWO_AND_TWO, "--min-np", 4, settings=f"{style} noise=1 step_us=0")
    first = job.await_size(4)
    assert ("in place" in first[0]["rest"]) == (style == "cut=none update=1")
    draw = random.Random(style)
    for turn in range(turns):
        if turn % 4 == 3:
            job.kill_together(job.workers(draw.choice(HOSTS)))
        elif turn % 4 == 2:
            # Both are on one host, so neither has the other's copy.
            pair = draw.sample(job.workers(draw.choice(HOSTS)), 2)
            pair[0].kill(DIE_IN_SYNC)
            pair[1].kill()
        else:
            draw.choice(job.workers()).kill([signal.SIGKILL, DIE_IN_CHANGES][turn % 4])
        ranks = job.await_size(4)
        assert not any("new rank" in line["rest"] for line in ranks.values())
    assert "checkpoint" not in job.finish(noisy_ranks=4).stderr


def test_survivors_keep_their_ranks_when_a_spare_takes_one_from_the_middle_of_a_host(roundel):
    hosts = ("-H", "localhost:3,127.0.0.2:1", "-np", 3, "--min-np", 3, "--spares", 1)
    job = PartitionedJob(roundel, *hosts, settings="cut=rows noise=1")
    before = job.await_size(3)
    job.job.wait_for("1 spare is ready")
    job.workers("localhost")[1].kill()
    after = job.await_size(3)
    assert [before[rank]["tag"] == after[rank]["tag"] for rank in range(3)] == [True, False, True]
    job.kill_together(job.workers("127.0.0.2"))
    job.await_size(3)
    job.finish(noisy_ranks=3)


@pytest.mark.parametrize("style", STYLES)
def test_shards_are_cut_anew_when_the_job_shrinks_and_grows(roundel, tmp_path, style):
    def list_hosts(hosts):
        (tmp_path / "hosts.new").write_text(hosts.replace(",", "\n") + "\n")
        (tmp_path / "hosts.new").rename(tmp_path / "hosts")

    list_hosts("localhost:2,127.0.0.2:2")
    job = PartitionedJob(
        roundel, "-np", 4, "--min-np", 1, "--host-discovery-script", "cat hosts", settings=style
    )
    job.await_size(4)
    list_hosts("localhost:2,127.0.0.2:2,127.0.0.3:2")
    grown = job.await_size(6)
    assert [rank for rank in range(6) if "new rank" in grown[rank]["rest"]] == [4, 5]
    # Two hosts leave at once, and one has the other's copies.
    list_hosts("127.0.0.3:1")
    job.await_size(1)
    assert "lost" not in job.finish().stderr.replace("0 steps lost", "").replace("no step lost", "")


def test_a_shard_that_is_lost_with_its_copy_comes_from_disk(roundel, tmp_path):
    job = PartitionedJob(
        roundel, *THREE, "--min-np", 3, *SAVED, "--checkpoint-interval", 0, settings="cut=rows noise=1"
    )
    job.await_size(3)
    await_whole(tmp_path, 3, least=20)
    job.kill_together(job.workers()[:2])
    job.await_size(3)
    found = re.search(
        r"the shards of rank \d at commit (\d+) are lost with their copies, so the job goes back to the "
        r"checkpoint of commit (\d+)",
        job.finish(noisy_ranks=3).stderr,
    )
    assert 20 <= int(found[2]) <= int(found[1]) + 1


def test_checkpoints_can_be_read_while_the_job_replaces_them(roundel, tmp_path):
    flags = (*SAVED, "--checkpoint-interval", 0, "--checkpoint-keep", 1)
    job = PartitionedJob(roundel, "-np", 3, *flags, settings="cut=rows")
    job.await_size(3)
    await_whole(tmp_path, 3)
    for _ in range(150):
        exported = checkpoint_tool(tmp_path, "export", "model")
        assert exported.returncode == 0, exported.stderr
        (tmp_path / "model").unlink()
        # The newest may still lack a part.
        verified = checkpoint_tool(tmp_path, "verify")
        assert re.fullmatch(r"(\S+ is (whole|damaged: it has no part.*)\n)+", verified.stdout), verified
        assert verified.stderr == ""
    job.finish()


def test_with_no_checkpoint_that_fails_the_job(roundel):
    job = PartitionedJob(roundel, *THREE, "--min-np", 3, settings="cut=rows")
    job.await_size(3)
    job.kill_together(job.workers()[:2])
    result = job.job.wait()
    assert result.status != 0
    assert "are lost with their copies; with --checkpoint-dir the job would go back" in result.verdict


def test_per_rank_state_that_is_lost_with_its_copy_is_only_a_warning(roundel):
    job = PartitionedJob(roundel, *THREE, "--min-np", 3, settings="cut=none update=1")
    job.await_size(3)
    job.kill_together(job.workers()[:2])
    assert sum("new rank" in line["rest"] for line in job.await_size(3).values()) == 1
    assert "is lost with its copy, so that is seeded anew, and the result differs" in job.finish().stderr


@pytest.mark.parametrize("style", STYLES)
def test_a_job_of_any_size_resumes(roundel, tmp_path, style):
    for size, steps in [(4, 10), (6, 20), (1, 30), (3, 40), (3, 40)]:
        result = train(roundel, size, f"{style} steps={steps}", *SAVED)
        check_result(result)
        assert steps == 10 or "resumed from the checkpoint of commit" in result.verdict
    assert [len(list(each.iterdir())) for each in commits(tmp_path)] == [1, 3]
    assert commits(tmp_path)[-1].name == "commit-000000000040.roundel"


def test_the_cut_may_change_between_jobs_and_per_rank_state_comes_back(roundel):
    for steps, cut in [(7, "rows"), (14, "columns"), (21, "twice"), (28, "rows")]:
        result = train(roundel, 4, f"cut={cut} noise=1 steps={steps}", *SAVED)
        check_result(result, noisy_ranks=4)
        assert f"from step {steps - 7}" in result.stdout


def test_each_rank_writes_a_share_of_what_is_replicated(roundel, tmp_path):
    train(roundel, 2, "cut=twice ballast=1 steps=3", *SAVED)
    assert 1e6 < sum(part.stat().st_size for part in commits(tmp_path)[-1].iterdir()) < 1.01e6


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda part: part.unlink(), "it has no part from rank 2 of 3"),
        (lambda part: part.write_bytes(part.read_bytes()[:-9]), "it is cut short"),
        (
            lambda part: part.write_bytes(part.read_bytes()[:-40] + bytes(4) + part.read_bytes()[-36:]),
            "checksum is wrong",
        ),
        (lambda part: shutil.copy(min(part.parent.iterdir()), part), "it has another part's contents"),
    ],
)
def test_a_damaged_part_leads_to_the_checkpoint_before(roundel, tmp_path, spoil, words):
    for steps in (5, 10):
        train(roundel, 3, f"cut=rows steps={steps}", *SAVED)
    spoil(max(commits(tmp_path)[-1].iterdir()))
    result = train(roundel, 3, "cut=rows steps=15", *SAVED)
    check_result(result)
    assert words in result.stderr
    assert "resumed from the checkpoint of commit 5" in result.verdict
    assert [each.stem[-2:] for each in commits(tmp_path)] == ["05", "15"]


@pytest.mark.parametrize("style", ["cut=rows", "cut=none update=1"])
def test_a_signal_to_the_launcher_has_all_ranks_write_the_newest_commit(roundel, tmp_path, style):
    job = PartitionedJob(roundel, *THREE, "--min-np", 3, *RARELY, settings=f"{style} noise=1")
    job.await_size(3)
    job.job.launcher.send_signal(signal.SIGTERM)
    (written,) = re.findall(r"written the checkpoint of commit (\d+)", job.job.wait().verdict)
    assert int(written) > 0
    job = PartitionedJob(roundel, *THREE, *RARELY, settings=f"{style} noise=1")
    assert job.await_size(3)[0]["step"] == written
    job.finish(noisy_ranks=3)


def test_a_static_job_that_fails_writes_the_dead_ranks_part_from_its_copy(roundel):
    job = PartitionedJob(roundel, *THREE, *RARELY, settings="cut=rows noise=1")
    job.await_size(3)
    job.workers()[1].kill(DIE_IN_CHANGES)
    assert job.job.wait().status == 128 + signal.SIGKILL
    job = PartitionedJob(roundel, *THREE, *RARELY, settings="cut=rows noise=1")
    assert int(job.await_size(3)[0]["step"]) > 0
    job.finish(noisy_ranks=3)


def test_a_loss_that_leaves_the_last_checkpoint_incomplete_fails_the_job(roundel):
    command = (*THREE, "--min-np", 3, *RARELY, program(WORKER), "cut=rows", "steps=9")
    job = roundel.start(*command, "mistake=lingers")
    job.wait_for("result", count=3)
    wait_until(lambda: sum(each.name == WORKER for each in job.processes()) == 1, "the others to exit")
    job.worker(1).kill()
    result = job.wait()
    # Its buddy has written its part too, if another rank had left by then.
    is_whole = len(list(commits(roundel.directory)[-1].iterdir())) == 3
    assert (result.status == 0) == is_whole
    assert ("its last checkpoint lacks a part" in result.verdict) != is_whole
    check_result(roundel.run(*command))


def test_an_error_within_an_update_costs_only_that_worker(roundel):
    result = train(roundel, 3, "cut=none update=1 noise=1 steps=40 mistake=throws", "--min-np", 3)
    check_result(result, noisy_ranks=3)
    assert "could not update the state: its program failed in the middle of the changes" in result.verdict
    assert "out of memory" in result.stderr


def test_an_update_that_changes_per_rank_state_goes_over_to_copies(roundel):
    settings = "cut=none update=1 noise=1 mistake=draws"
    job = PartitionedJob(
        roundel, *THREE, "--min-np", 3, *SAVED, "--checkpoint-interval", 0, settings=settings
    )
    job.await_size(3)
    job.job.wait_for("the per-rank entry 'random' has changed within an update", count=3)
    await_whole(roundel.directory, 3, least=10)
    job.workers()[0].kill(DIE_IN_CHANGES)
    assert "in place" not in job.await_size(3)[0]["rest"]
    (roundel.directory / "until").touch()
    last = job.job.wait().lines(1)[-1]
    assert train(roundel, 3, f"{settings} steps={last.split()[1]}").lines(0)[-1] == last


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            "cut=rows mistake=gap",
            "the shards of 'table' have 28 of its 35 elements; each rank must track its own",
        ),
        ("cut=rows mistake=outside", "at 1 along dimension 1 does not lie within [5, 7]"),
        ("cut=rows mistake=lonely", "the ranks' replicated tensors differ in their names, types or shapes"),
        ("cut=none update=1 mistake=collective", "no collective, send or receive may run within an update"),
    ],
)
def test_a_mistake_fails_at_the_first_commit(roundel, settings, words):
    result = train(roundel, 2, f"{settings} steps=5", status=1)
    assert words in result.stderr
    assert "running" not in result.stdout


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("wider", "the saved state has 'table' as uint64 [5, 7], but a worker has shards of int64 [5, 7]"),
        ("forgets", "the saved state has shards of 'table', but no worker has"),
    ],
)
def test_a_job_that_resumes_with_other_shards_is_refused(roundel, mistake, words):
    train(roundel, 2, "cut=rows steps=5", *SAVED)
    assert words in train(roundel, 2, f"cut=rows steps=9 mistake={mistake}", *SAVED, status=1).stderr
    check_result(train(roundel, 2, "cut=rows steps=9", *SAVED))
