"""The launcher and the agents in a job whose state is partitioned: ranks, leaving hosts and checkpoints."""

import re
import signal

from harness.kept_ranks import PartitionedJob

A, B, C = "127.0.0.1", "127.0.0.2", "127.0.0.3"


def start(roundel, *flags, **settings):
    job = PartitionedJob(roundel, *flags, **settings)
    job.job.wait_for("running as rank 0")
    return job


def resumed_from(roundel, *flags):
    """The commit at which a new job begins."""
    return int(re.search(r"the checkpoint of commit (\d+)", start(roundel, *flags).finish().verdict)[1])


def test_a_spare_takes_a_rank_in_the_middle_of_a_host_and_every_transport_works(roundel):
    job = start(roundel, "-np", 5, "--spares", 1, "-H", f"{A}:5,{B}:1")
    job.job.wait_for("1 spare is ready")
    job.signal(2)
    job.job.wait_for("1 spare is ready", count=2)
    job.await_steps()
    assert job.places() == [f"{A}/0", f"{A}/1", f"{B}/0", f"{A}/3", f"{A}/4", f"{A}/2"]

    job.signal(0)
    job.job.wait_for("going on with", count=2)
    job.await_steps()
    assert job.places()[:5] == [f"{A}/2", f"{A}/1", f"{B}/0", f"{A}/3", f"{A}/4"]
    verdict = job.finish().verdict
    assert (
        f"rank 2 on {A} was killed by SIGKILL; a spare on {B} took over as rank 2; going on with 5" in verdict
    )
    assert (
        f"rank 0 on {A} was killed by SIGKILL; a spare on {A} took over as rank 0; going on with 5" in verdict
    )
    assert verdict.count("going on with") == 2


def test_two_runs_of_a_remote_host_reach_each_other(ssh):
    job = start(ssh, "-np", 3, "--spares", 1, "-H", "h1:3,h2:1")
    job.job.wait_for("1 spare is ready")
    job.job.worker(1).kill()
    job.job.wait_for("running as rank 0", count=2)
    assert "a spare on h2 took over as rank 1; going on with 3 workers" in job.finish().verdict


def test_a_split_host_is_whole_again_when_the_size_changes(roundel):
    hosts = f"{A}:3,{B}:1,{C}:1"
    job = start(
        roundel, "-np", 4, "--min-np", 1, "--spares", 1, "-H", hosts, wrapper="[ -e hold ] && exec sleep 999"
    )
    job.job.wait_for("1 spare is ready")
    (roundel.directory / "hold").touch()
    job.signal(1)
    job.job.wait_for("going on with 4 workers")
    job.signal(3)
    job.job.wait_for("going on with 3 workers")
    job.await_steps()
    assert job.places()[:3] == [f"{A}/0", f"{A}/2", f"{C}/0"]
    job.finish()


def test_a_worker_that_dies_before_the_first_sync_is_replaced_in_its_rank(roundel):
    dies_once = '[ "$ROUNDEL_TAG" = 1 ] && mkdir died && kill -KILL $$'
    job = start(roundel, "-np", 3, "--spares", 1, "-H", f"{A}:3,{B}:1", wrapper=dies_once)
    job.job.wait_for("1 spare is ready")
    assert (job.status()["size"], job.status()["generation"]) == (3, 1)
    job.finish()


def test_the_only_host_is_drained_to_spares_and_the_size_never_changes(roundel):
    job = start(roundel, "-np", 2, "--spares", 2, "-H", f"{A}:2,{B}:2")
    job.job.wait_for("2 spares are ready")
    job.ask(A, subcommand="drain")
    job.await_steps()
    assert sorted(job.places()) == [f"{B}/0", f"{B}/1"]
    verdict = job.finish().verdict
    assert re.findall(r"going on with (\d) workers from commit \d+, (\d+) steps", verdict) == [("2", "0")] * 2


def test_a_survivor_that_is_stuck_elsewhere_is_replaced_and_no_part_is_lost(roundel):
    """Rank 0's only copy is with the one that is stuck."""
    flags = "-H", f"{A}:2,{B}:1", "--min-np", 3, "--host-timeout", 2, "--checkpoint-dir", "saved"
    job = start(roundel, *flags)
    job.signal(2, number=signal.SIGUSR1)
    job.await_waiting(0, 1)
    commit = job.status()["commit"]
    job.signal(0)
    job.job.wait_for(f"rank 2 on {B} was evicted, since the others had waited")
    job.job.wait_for("going on with 3 workers")
    assert f"going on with 3 workers from commit {commit}, 1 step lost" in job.finish().verdict


def test_all_ranks_write_a_checkpoint_on_demand_and_the_job_falls_back_to_it(roundel):
    flags = "-H", f"{A}:2,{B}:1", "--min-np", 3, "--checkpoint-dir", "saved", "--checkpoint-interval", 9999
    job = start(roundel, *flags)
    answer = job.ask("now", subcommand="checkpoint").stdout
    saved = int(re.fullmatch(r"the workers have written the checkpoint of commit (\d+)\n", answer)[1])
    job.await_steps()
    job.signal(0, 2)
    job.job.wait_for("going on with 3 workers")
    verdict = job.finish().verdict
    newest = int(re.search(r"a part of commit (\d+) was lost with its copy, so the job resumed", verdict)[1])
    assert f"from commit {saved}, at least {newest - saved + 1} steps lost" in verdict


def test_the_survivors_of_a_static_job_write_the_lost_part_too(roundel):
    flags = "-H", f"{A}:2,{B}:1", "--checkpoint-dir", "saved", "--checkpoint-interval", 9999
    job = start(roundel, *flags)
    job.await_steps()
    commit = job.status()["commit"]
    job.signal(1)
    result = job.job.wait()
    assert result.status == 137
    assert "not on disk" not in result.verdict
    assert result.verdict.count("the workers have written the checkpoint") <= 1
    assert resumed_from(roundel, *flags) >= commit


def test_the_workers_of_a_killed_launcher_write_all_parts(roundel):
    flags = "-H", f"{A}:2,{B}:1", "--checkpoint-dir", "saved", "--checkpoint-interval", 9999
    job = start(roundel, *flags)
    job.await_steps()
    commit = job.status()["commit"]
    job.job.launcher.kill()
    job.job.wait(linger=30)
    assert resumed_from(roundel, *flags) >= commit


def test_a_new_launcher_takes_over_a_split_host_and_its_spare(roundel, daemons):
    hostfile = roundel.directory / "hosts"
    hostfile.write_text(
        f"{A} slots=3 port={daemons.start(A).port}\n{B} slots=1 port={daemons.start(B).port}\n"
    )
    flags = (
        "--agents",
        "--key",
        daemons.key,
        "--hostfile",
        hostfile,
        "--spares",
        1,
        "--checkpoint-dir",
        "saved",
    )
    first = start(roundel, *flags)
    first.job.wait_for("1 spare is ready")
    first.signal(1)
    first.job.wait_for("1 spare is ready", count=2)
    first.job.launcher.kill()
    first.job.launcher.wait()

    second = PartitionedJob(roundel, *flags)
    second.job.wait_for("took over the job, with 3 of its 3 workers")
    assert "the workers have written" in second.ask("now", subcommand="checkpoint").stdout
    assert second.places() == [f"{A}/0", f"{B}/0", f"{A}/2", f"{A}/1"]
    second.signal(2, among=first.job)
    second.job.wait_for(f"a spare on {A} took over as rank 2; going on with 3 workers")
    second.finish()
