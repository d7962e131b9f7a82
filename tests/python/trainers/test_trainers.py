"""Lightning and Hugging Face's Trainer in jobs that lose and gain workers."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.timeout(900)  # Each new worker takes seconds to import its trainer.
both = pytest.mark.parametrize("trainer", ["lightning", "hugging_face"])
HOSTS = ("-H", "localhost:1,127.0.0.2:1")
FIXED = ("-np", 2, "--min-np", 2, *HOSTS)
SHRINKING = ("-np", 2, "--min-np", 1, "--on-failure", "ban-host", *HOSTS)
SAVED = ("--checkpoint-dir", "saved")
NOTHING_LEFT = "nothing is left to train"


def train(roundel, trainer, flags, *words, folder="job", status=0):
    pytest.importorskip("accelerate")
    cwd = roundel.directory / folder
    cwd.mkdir(exist_ok=True)
    worker = Path(__file__).with_name(f"{trainer}_worker.py")
    env = {"HF_HUB_OFFLINE": "1"}
    result = roundel.run(*flags, sys.executable, worker, *words, env=env, cwd=cwd, status=status, timeout=800)
    kills = [kill for word in words if word.startswith("kills=") for kill in word[6:].split(",")]
    assert [kill for kill in kills if not (cwd / f"killed-{kill}").exists()] == []
    assert status != 0 or "Traceback" not in result.stderr, result
    return result


def outcome(roundel, run, folder="job"):
    return torch.load(roundel.directory / folder / f"{run}.pt")


def assert_same(actual, expected, tolerance=0.0):
    torch.testing.assert_close(actual.pop("weights"), expected.pop("weights"), rtol=0, atol=tolerance)
    assert actual["steps"] == expected["steps"]
    assert tolerance or actual == expected


@both
@pytest.mark.usefixtures("distilgpt2")
def test_distilgpt2_ends_in_the_plain_trainers_bits_after_kills(roundel, trainer):
    words = "model=distilgpt2", "samples=8", "saves=0", "kills=backward:1:1,validation:2:0,update:3:1"
    train(roundel, trainer, FIXED, *words)
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"))


@both
@pytest.mark.long
@pytest.mark.parametrize(
    "words",
    [
        "kills=recovery:0:1,forward:0:0,save:2:0,backward:3:1,recovery:3:0,commit:5:1,epoch:6:0,end:12:0",
        "accumulate=2 every=2 bf16=1 samples=26 kills=backward:1:0,update:3:1,epoch:4:1,forward:7:0",
        "patience=2 before=1 kills=validation:4:1,save:6:0",
    ],
)
def test_kills_at_any_moment_leave_weights_logs_and_checkpoints_as_they_would_be(roundel, trainer, words):
    train(roundel, trainer, FIXED, *words.split())
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"))


@both
@pytest.mark.long
@pytest.mark.parametrize("loaders", [0, 2])
def test_random_augmentation_repeats_on_three_ranks_with_a_spare(roundel, trainer, loaders):
    flags = "-np", 3, "--min-np", 3, "--spares", 1, "-H", "localhost:2,127.0.0.2:1,127.0.0.3:1"
    words = "runs=elastic", "augments=1", f"loaders={loaders}"
    train(roundel, trainer, flags, *words, "kills=backward:1:2,forward:4:0,update:6:1")
    train(roundel, trainer, ("-np", 3), *words, folder="calm")
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "elastic", "calm"))


@both
@pytest.mark.long
@pytest.mark.parametrize("size", [1, 3, 5])
def test_a_new_job_of_another_size_keeps_the_global_batch(roundel, trainer, size):
    """With 5 workers, one's share of each batch is empty."""
    words = "dropout=0", "runs=elastic", "saves=0"
    saving = "--checkpoint-dir", "saved", "--checkpoint-interval", 0
    train(roundel, trainer, ("-np", 2, *saving), *words, "kills=forward:4:1", status=None)
    result = train(roundel, trainer, ("-np", size, *saving), *words)
    assert re.search(r"resum.* commit [1-9]", result.verdict)
    train(roundel, trainer, ("-np", 2), "dropout=0", "runs=plain", "saves=0")
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"), tolerance=2e-5)


@both
@pytest.mark.long
def test_a_job_that_shrinks_matches_the_plain_trainer(roundel, trainer):
    flags = "-np", 3, "--min-np", 1, "--on-failure", "ban-host", "-H", "localhost:1,127.0.0.2:1,127.0.0.3:1"
    result = train(roundel, trainer, flags, "dropout=0", "runs=elastic", "kills=backward:1:0,forward:5:1")
    assert re.findall(r"going on with (\d)", result.verdict) == ["2", "1"]
    train(roundel, trainer, ("-np", 3), "dropout=0", "runs=plain")
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"), tolerance=2e-5)


@both
@pytest.mark.long
def test_the_trainers_own_checkpoint_from_mid_epoch_is_only_where_the_job_begins(roundel, trainer):
    train(roundel, trainer, ("-np", 2), "runs=first", "epochs=1", "samples=30")
    found = (roundel.directory / "job").rglob("checkpoint-*" if trainer == "hugging_face" else "*step=*.ckpt")
    step, checkpoint = min((int(re.findall(r"\d+", each.name)[-1]), each) for each in found)
    assert step < 8
    kills = f"kills=backward:{step}:1,forward:{step + 1}:0,update:{step + 3}:0"
    train(roundel, trainer, FIXED, "samples=30", f"resume={checkpoint}", kills)
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"))


@both
@pytest.mark.long
def test_a_finished_job_trains_again_only_if_it_is_given_more_epochs(roundel, trainer):
    def run(epochs):
        result = train(roundel, trainer, ("-np", 1, *SAVED), "runs=elastic", "saves=0", epochs)
        notes.append(result.stderr.count(NOTHING_LEFT))
        return outcome(roundel, "elastic")

    notes = []
    first = run("epochs=1")
    assert_same(run("epochs=1") | {"log": None}, first | {"log": None})
    assert run("epochs=2")["steps"] == 2 * first["steps"]
    assert notes == [0, 1, 0]


@pytest.mark.long
def test_hugging_face_recovers_on_gloo(roundel):
    train(roundel, "hugging_face", FIXED, "backend=gloo", "kills=backward:3:0")
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"))


def test_sigterm_to_a_lightning_worker_ends_only_that_one(roundel):
    result = train(roundel, "lightning", SHRINKING, "runs=elastic", "signal=SIGTERM", "kills=forward:3:1")
    assert "going on with 1" in result.verdict
    assert outcome(roundel, "elastic")["steps"] == 12


@both
@pytest.mark.long
def test_a_worker_whose_handler_of_sigterm_asks_for_a_stop_is_replaced(roundel, trainer):
    train(roundel, trainer, FIXED, "handles=1", "signal=SIGTERM", "kills=forward:2:1")
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"))


@pytest.mark.long
def test_sigterm_to_the_launcher_leaves_lightnings_commit_on_disk(roundel):
    flags, words = (*FIXED, *SAVED), ("runs=elastic", "epochs=4", "saves=0")
    (cwd := roundel.directory / "job").mkdir()
    worker = Path(__file__).with_name("lightning_worker.py")
    job = roundel.start(*flags, sys.executable, worker, *words, "pause=3", cwd=cwd)
    job.wait_for("pausing", count=2, timeout=400)
    job.launcher.send_signal(signal.SIGTERM)
    assert job.wait().status != 0
    assert not (cwd / "elastic.pt").exists()
    result = train(roundel, "lightning", flags, *words, "runs=elastic,plain")
    assert int(re.search(r"resum.* commit (\d+)", result.verdict)[1]) >= 4
    assert_same(outcome(roundel, "elastic") | {"log": None}, outcome(roundel, "plain") | {"log": None})


@pytest.mark.parametrize(
    ("trainer", "first", "second"),
    [
        ("hugging_face", "stop=3", ""),
        pytest.param("hugging_face", "stop=3 accumulate=2", "accumulate=2", marks=pytest.mark.long),
        pytest.param("lightning", "stop=3", "", marks=pytest.mark.long),
        pytest.param("lightning", "hours=3", "hours=99", marks=pytest.mark.long),
    ],
)
def test_a_new_job_goes_on_where_a_callback_has_stopped_the_last(roundel, trainer, first, second):
    flags, words = ("-np", 1, *SAVED), ("saves=0", "dropout=0", "epochs=1")
    train(roundel, trainer, flags, *words, "runs=elastic", *first.split())
    assert outcome(roundel, "elastic")["steps"] == 3
    assert NOTHING_LEFT not in train(roundel, trainer, flags, *words, *second.split()).stderr
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"), tolerance=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    ("trainer", "word", "cause"),
    [
        ("hugging_face", "patience=1", "stopped early"),
        ("lightning", "patience=1", "stopped early"),
        ("lightning", "hours=3", "reached its limit"),
    ],
)
def test_a_new_job_says_why_it_has_nothing_left_to_train(roundel, trainer, word, cause):
    arguments = roundel, trainer, ("-np", 1, *SAVED), "runs=elastic", word
    train(*arguments)
    first = outcome(roundel, "elastic")
    assert first["steps"] < 10
    assert re.search(f"{NOTHING_LEFT}.*{cause}.*step {first['steps']};", train(*arguments).stderr)
    assert_same(outcome(roundel, "elastic"), first, tolerance=1e-9)


@pytest.mark.long
@pytest.mark.parametrize(
    ("trainer", "words"),
    [
        ("lightning", "averages=step kills=backward:3:1,validation:4:0"),
        ("lightning", "averages=epoch epochs=3 kills=epoch:12:1"),
        ("lightning", "adapts=1 kills=backward:3:0"),
        ("lightning", "halves=1 kills=backward:3:1"),
        ("hugging_face", "halves=1 kills=backward:3:1"),
        ("lightning", "stop=3 kills=epoch:3:1"),
        ("hugging_face", "stop=3 kills=end:3:1"),
    ],
)
def test_a_recovery_keeps_averages_frozen_layers_master_weights_and_stops(roundel, trainer, words):
    train(roundel, trainer, (*FIXED, *SAVED), *words.split())
    assert_same(outcome(roundel, "elastic"), outcome(roundel, "plain"))


@pytest.mark.long
def test_a_survivor_that_becomes_rank_0_begins_a_run_of_its_tracker(roundel):
    result = train(roundel, "hugging_face", SHRINKING, "runs=elastic", "tracks=1", "kills=backward:1:0")
    assert "going on with 1" in result.verdict


@pytest.mark.long
def test_lightning_sets_its_device_before_the_commit_is_loaded(tmp_path):
    program = """if True:
        import lightning.pytorch as pl, roundel.distributed as rd
        from lightning.pytorch.demos.boring_classes import BoringModel
        from roundel.lightning import ElasticStrategy

        events, plain = [], rd.State
        pl.accelerators.CPUAccelerator.setup_device = lambda *_: events.append("device")
        rd.State = lambda **attributes: (events.append("state"), plain(**attributes))[1]
        pl.Trainer(strategy=ElasticStrategy(), accelerator="cpu", max_steps=1).fit(BoringModel())
        assert events[:2] == ["device", "state"], events
    """
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
