"""A job's status is 0 if its training has finished, and only then."""

import re

import pytest

from elastic_script import RIGHT_TOTAL, STEPS, THREE, script, wrapped

ELASTIC = (*THREE, "--min-np", 1)
UNFINISHED = "exited with status 0 before it had finished its elastic function"
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))"
FLAG_HANDLER = "stops = []; signal.signal(signal.SIGTERM, lambda *_: stops.append(1))"
ONE_TIME_HANDLER = """
    def leave(number, frame):
        signal.signal(number, signal.SIG_DFL)
        sys.exit()
    signal.signal(signal.SIGTERM, leave)
"""
CAUGHT = """
    try:
        train(state)
    except Exception:
        sys.exit()
"""


@pytest.mark.parametrize("how", ["die(signal.SIGTERM)", "os._exit(0)", "raise ValueError", "die()"])
def test_a_worker_that_ends_with_0_in_mid_training_is_a_loss(roundel, tmp_path, how):
    command = script(tmp_path, start=HANDLER, step=f"if at(10, 1): {how}")
    result = roundel.run(*ELASTIC, *wrapped(command))
    assert RIGHT_TOTAL in result.stdout
    assert f"rank 1 on 127.0.0.2 {UNFINISHED}; going on with" in result.verdict


@pytest.mark.parametrize("flags", [THREE, ELASTIC, ("-np", 1)], ids=["static", "elastic", "one"])
@pytest.mark.parametrize(
    "pieces",
    [
        {"start": HANDLER, "step": "if state.step == 10: die(signal.SIGTERM)"},
        {"start": ONE_TIME_HANDLER, "step": "if state.step == 10: die(signal.SIGTERM)"},
        {"step": "if state.step == 10: raise ValueError", "call": CAUGHT},
        {"start": "import queue", "step": "if state.step == 10: raise queue.Empty", "call": CAUGHT},
        {"start": FLAG_HANDLER, "step": "if state.step == 10: die(signal.SIGTERM)\nif stops: sys.exit()"},
        {"start": "class Diverged(Exception): ...", "step": "if state.step == 10: raise Diverged"},
    ],
    ids=["handler", "one-time handler", "swallowed error", "swallowed timeout", "flag", "uncaught exception"],
)
def test_a_job_whose_workers_all_end_with_0_in_mid_training_fails(roundel, tmp_path, flags, pieces):
    result = roundel.run(*flags, *wrapped(script(tmp_path, **pieces)), status=1)
    assert re.search(f"job failed after .*: rank \\d on \\S+ {UNFINISHED}", result.verdict)


@pytest.mark.parametrize("where", ["before", "after"])
def test_a_wrapper_does_not_hide_a_crash_outside_the_elastic_function(roundel, tmp_path, where):
    result = roundel.run(*ELASTIC, *wrapped(script(tmp_path, **{where: "open('missing')"})), status=1)
    assert "exited with status 0, though its program had failed" in result.verdict


def test_the_commit_is_written_when_all_ranks_raise_one_error(roundel, tmp_path):
    step = "state.extra = bytes(50_000_000 * (state.step == 9))\nif state.step == 10: raise ValueError"
    result = roundel.run("-np", 2, "--checkpoint-dir", "saved", *script(tmp_path, step=step), status=1)
    assert (tmp_path / "saved" / "commit-000000000010.roundel").exists()
    assert "not on disk" not in result.verdict


@pytest.mark.parametrize("how", ["sys.exit()", "raise EarlyStop"])
def test_a_program_may_break_out_of_its_elastic_function(roundel, tmp_path, how):
    start, step = "class EarlyStop(RuntimeError): ...", f"if state.step == 10: {how}"
    assert roundel.run(*ELASTIC, *script(tmp_path, start=start, step=step, call=CAUGHT)).verdict == ""


@pytest.mark.parametrize("after", ["", "hvd.allreduce([1], name='accuracy')"])
def test_a_rank_that_finishes_early_is_named_and_the_others_go_on(roundel, tmp_path, after):
    result = roundel.run(*ELASTIC, *script(tmp_path, step=f"if at({STEPS - 1}, 1): return", after=after))
    assert RIGHT_TOTAL in result.stdout
    assert re.search("rank 1 on 127.0.0.2 .*finished while others still trained", result.verdict)


def test_or_the_job_fails_with_its_name(roundel, tmp_path):
    command = script(tmp_path, step="if at(10, 1): return", after="hvd.barrier()")
    assert "rank 1 on 127.0.0.2 finished while others" in roundel.run(*ELASTIC, *command, status=1).verdict


def test_a_rank_that_always_finishes_early_fails_the_job_that_needs_it(roundel, tmp_path):
    command = script(tmp_path, step="if state.step == 10 and hvd.rank() == 1: return")
    result = roundel.run(*THREE, "--min-np", 3, *command, status=1)
    assert re.search("job failed after .*: rank 1 on .* finished while others still trained", result.verdict)


@pytest.mark.parametrize(
    ("flags", "after", "status"),
    [
        (("-np", 2, "--min-np", 2), "os.kill(os.getppid(), signal.SIGTERM); time.sleep(0.5)", 0),
        (
            (*THREE, "--min-np", 3, "--on-failure", "ban-host"),
            "die() if hvd.rank() == 2 else time.sleep(0.5)",
            0,
        ),
        (ELASTIC, "if hvd.rank() == 2: os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)", 0),
        (ELASTIC, "hvd.shutdown(); hvd.init()", 0),
        (ELASTIC, "if hvd.rank() == 0: die()", 137),
        ((*ELASTIC, "--checkpoint-dir", "saved"), "sys.exit(3)", 3),
    ],
    ids=["drain", "kill", "lost host", "second init", "kill of rank 0", "own failure"],
)
def test_what_befalls_a_job_after_its_training_matters_only_if_it_loses_the_result(
    roundel, tmp_path, flags, after, status
):
    result = roundel.start(*flags, *script(tmp_path, before="print('begun')", after=after)).wait(linger=5)
    assert result.status == status, result
    assert (RIGHT_TOTAL in result.stdout) == (status == 0)
    assert "going on with" not in result.verdict
    assert "resumes" not in result.verdict


def test_a_worker_that_ends_with_0_before_init_does_not_end_the_job(roundel, tmp_path):
    command = script(tmp_path, start="if os.environ['RANK'] == '1' and once('gone'): sys.exit()")
    assert RIGHT_TOTAL in roundel.run(*ELASTIC, *command).stdout


@pytest.mark.parametrize("flags", [("-np", 2, "--min-np", 2), ("-np", 1)], ids=["elastic", "static"])
def test_an_error_that_recurs_is_logged_each_time_and_fails_the_job(roundel, tmp_path, flags):
    step = "if state.step == 10: raise hvd.HorovodInternalError('the same again')"
    result = roundel.run(*flags, *script(tmp_path, step=step), status=None)
    assert result.status != 0
    lines = re.findall(r"the same again(?: \(and (\d+) more)?.*; going", result.stderr)
    assert sum(1 + int(more or 0) for more in lines) >= 8
    assert "the same again" in result.verdict


def test_a_worker_that_alone_keeps_failing_is_replaced(roundel, tmp_path):
    step = """
        if state.step == 10 and os.environ["RANK"] == "1" and not is_newcomer:
            raise hvd.HorovodInternalError("a sick GPU")
    """
    result = roundel.run(*ELASTIC, *script(tmp_path, step=step))
    assert RIGHT_TOTAL in result.stdout
    # Its rank becomes 0 if it alone has seen the last commit through.
    assert "on 127.0.0.2 aborted the job: HorovodInternalError: a sick GPU" in result.verdict
    assert re.findall(r"on (\S+) was evicted, since it alone keeps failing", result.verdict) == ["127.0.0.2"]


def test_a_job_whose_slots_are_used_up_ends_at_once_with_the_cause(roundel, tmp_path):
    command = script(tmp_path, step="if state.step == 10 and hvd.rank() == 1: os._exit(3)")
    result = roundel.run("-np", 2, "--min-np", 2, *command, status=3)
    assert "the job has 1 of the 2 slots that it needs, and no more can come" in result.verdict


def test_the_verdict_names_the_rank_that_could_not_save(roundel, tmp_path):
    before = "import atexit; hvd.rank() == 2 and atexit.register(time.sleep, 0.5)"
    step = "if at(10, 2): state.extra = sys.stdin"
    result = roundel.run(*THREE, *script(tmp_path, before=before, step=step), status=1)
    assert re.search("job failed after .*: rank 2 on 127.0.0.3 exited with status 1", result.verdict)
