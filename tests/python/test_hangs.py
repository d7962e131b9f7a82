"""Workers that live but do not go on are shown with their stack, and replaced."""

import json
import re

import pytest

from elastic_script import RIGHT_TOTAL, THREE, script
from harness import wait_until

ELASTIC = (*THREE, "--min-np", 2)
WARN = ("--stall-check-warning-time-seconds", 1)
HANGS = """
    import ctypes
    def load_batch(how):
        print("stuck")
        if how == "asleep": time.sleep(1000)
        if how == "with the lock": ctypes.PyDLL(None).sleep(1000)
        while how == "busy": sum(map(abs, range(100)))
"""


def stack_of(name):
    return rf"{name}, process \d+, is here:\n  \| .*\n  \|   File \".*train.py\", line \d+ in load_batch\n"


@pytest.mark.parametrize("how", ["asleep", "with the lock", "busy"])
def test_a_hung_rank_is_shown_and_replaced(roundel, tmp_path, how):
    command = script(tmp_path, start=HANGS, step=f"if at(10, 1): load_batch({how!r})", size=3)
    result = roundel.run(*ELASTIC, *WARN, "--hang-timeout", 3, *command)
    assert RIGHT_TOTAL in result.stdout
    warning, _, eviction = result.verdict.partition("1!: [")
    assert re.search(stack_of("rank 1 on 127.0.0.2"), warning)
    assert re.search(stack_of("rank 1 on 127.0.0.2"), eviction)
    assert re.findall(r"rank (\d) on \S+ was evicted, since", eviction) == ["1"]


def test_only_the_rank_at_the_end_of_a_chain_of_waits_is_evicted(roundel, tmp_path):
    step = """
        if at(10, 2): load_batch("asleep")
        if pair.included(): hvd.barrier(process_set=pair)
    """
    start = HANGS + "    sets.append(pair := hvd.ProcessSet([1, 2]))"
    result = roundel.run(*ELASTIC, "--hang-timeout", 2, *script(tmp_path, start=start, step=step))
    assert re.findall(r"rank (\d) on \S+ was evicted, since", result.verdict) == ["2"]


def test_a_rank_that_hangs_while_the_others_have_joined_is_evicted(roundel, tmp_path):
    step = "if state.step == 10: load_batch('asleep') if at(10, 1) else hvd.join()"
    result = roundel.run(*ELASTIC, "--hang-timeout", 2, *script(tmp_path, start=HANGS, step=step))
    assert re.findall(r"rank (\d) on \S+ was evicted, since join has waited", result.verdict) == ["1"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [(("--max-restarts", 1), 0, "(restart 1 of 1)"), ((), 125, "which is --hang-timeout")],
)
def test_a_hang_restarts_or_fails_a_job_that_cannot_rescale(roundel, tmp_path, flags, status, words):
    command = script(tmp_path, start=HANGS, step="if at(10, 1): load_batch('with the lock')")
    result = roundel.run(*THREE, *flags, "--hang-timeout", 2, *command, status=status)
    assert words in result.verdict
    assert re.search(stack_of("rank 1 on 127.0.0.2"), result.verdict)


def test_with_no_hang_timeout_a_long_evaluation_is_waited_for(roundel, tmp_path):
    command = script(tmp_path, step="if at(10, 0): await_file('evaluated')")
    job = roundel.start(*ELASTIC, *WARN, "--host-timeout", 1, *command)
    # Longer than any deadline that follows from the host timeout.
    job.wait_for("With --hang-timeout SECONDS, a rank that hangs is replaced", count=5)
    (tmp_path / "evaluated").touch()
    result = job.wait()
    assert (result.status, "going on" in result.verdict) == (0, False)


@pytest.mark.parametrize("longest_step", [0, 2])
def test_a_worker_that_does_not_rejoin_has_a_deadline_that_follows_the_longest_step(
    roundel, tmp_path, longest_step
):
    step = f"""
        if at(5, 0): time.sleep({longest_step})
        if at(10, 1): load_batch("asleep")
        if at(10, 2): await_file("at 10 1"); die()
    """
    command = script(tmp_path, start=HANGS, step=step)
    result = roundel.run(*THREE, "--min-np", 1, "--host-timeout", 1, *command)
    assert RIGHT_TOTAL in result.stdout
    assert re.search(stack_of("rank 1 on 127.0.0.2"), result.verdict)
    waited = re.search(
        r"rank 1 on 127.0.0.2 was evicted, since the others had waited (\d+) s", result.verdict
    )
    assert int(waited[1]) >= 4 + 2 * longest_step


@pytest.mark.parametrize(
    ("hang", "words"),
    [
        ("die(signal.SIGSTOP)", "since it had been frozen for 2 s"),
        ("load_batch('asleep')", "was evicted, since init has waited 5 s for it to call it too"),
    ],
)
def test_a_worker_that_never_reaches_init_is_replaced(roundel, tmp_path, hang, words):
    start = HANGS + f"    if os.environ['RANK'] == '1' and once('hung'): {hang}"
    flags = (*THREE, "--min-np", 3, "--host-timeout", 2, "--elastic-timeout", 5)
    result = roundel.run(*flags, *script(tmp_path, start=start))
    assert RIGHT_TOTAL in result.stdout
    assert words in result.verdict


def test_a_newcomer_that_never_joins_is_replaced(roundel, tmp_path):
    before = "if is_newcomer and once('hung'): load_batch('asleep')"
    command = script(tmp_path, start=HANGS, before=before, step="if at(10, 1): die()", size=2)
    result = roundel.run("-np", 2, "--min-np", 1, "--hang-timeout", 2, *command)
    assert re.search(stack_of("the newcomer in slot 1 on localhost"), result.verdict)
    assert "was evicted, since it had not joined the job after" in result.verdict


def test_status_shows_stacks_and_a_hung_host_can_be_drained(roundel, tmp_path):
    command = script(tmp_path, start=HANGS, step="if at(10, 1): load_batch('with the lock')")
    job = roundel.start(*ELASTIC, "--host-timeout", 2, *command)
    job.wait_for("stuck")

    def ask(subcommand, *words):
        return roundel.run("--job", job.launcher.pid, *words, subcommand=subcommand).stdout

    table = wait_until(lambda: "in load_batch" in (text := ask("status", "--stacks")) and text, "a stack")
    assert re.search(stack_of("rank 1 on 127.0.0.2"), table)
    workers = json.loads(ask("status", "--stacks", "--json"))["workers"]
    assert ["in allreduce" in worker["stacks"] for worker in workers] == [True, False, True]
    assert ask("drain", "127.0.0.2") == "127.0.0.2 has left the job\n"
    result = job.wait()
    assert RIGHT_TOTAL in result.stdout
    assert "rank 1 on 127.0.0.2 was evicted, since its host is leaving" in result.verdict
