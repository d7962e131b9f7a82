"""The example trains a real model, and the number of workers does not change what it learns."""

import gzip
import os
import re
import struct
import subprocess
from array import array

import pytest

from harness import ROOT, program
from harness.needs import need_programs

WEIGHTS = 784 * 64 + 64 + 64 * 10 + 10
IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"


def train(launcher, hosts, slots, folder, *options):
    """Returns what rank 0 printed and its final weights, which all ranks must share bit for bit."""
    placement = ",".join(f"{host}:{count}" for host, count in zip(hosts, slots, strict=False))
    example = [program("train_fashion_mnist"), "--save-weights", folder, *options]
    result = launcher.run("-np", sum(slots), "-H", placement, *example, timeout=100)
    saved = {(folder / f"rank-{rank}.f32").read_bytes() for rank in range(sum(slots))}
    assert len(saved) == 1, "the ranks ended with different weights"
    weights = array("f", saved.pop())
    assert len(weights) == WEIGHTS
    return result.lines(0), weights


def train_alone(*options):
    command = [program("train_fashion_mnist"), *map(str, options)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def accuracy(lines):
    match = re.fullmatch(r"test accuracy: (0\.\d{3})", lines[-1])
    assert match, lines
    return float(match[1])


def largest_difference(left, right):
    return max(abs(one - other) for one, other in zip(left, right, strict=True))


def idx(shape, values):
    return gzip.compress(struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape) + bytes(values))


@pytest.fixture
def tiny_data(tmp_path):
    """Three images, each of one grey, that serve for both training and testing."""
    folder = tmp_path / "data"
    folder.mkdir()
    for part in ("train", "t10k"):
        pixels = [grey for grey in (10, 20, 30) for _ in range(784)]
        (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(idx([3, 28, 28], pixels))
        (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(idx([3], [0, 4, 9]))
    return folder


@pytest.mark.parametrize(
    "slots", [[2, 1, 1], *(pytest.param(slots, marks=pytest.mark.long) for slots in ([1], [1, 1]))], ids=str
)
def test_it_reaches_its_accuracy_across_hosts(anywhere, tmp_path, slots):
    lines, _ = train(*anywhere, slots, tmp_path)
    assert accuracy(lines) >= 0.85


@pytest.mark.long
@pytest.mark.parametrize("workers", [2, 4])
def test_it_reaches_its_accuracy_on_one_host(roundel, tmp_path, workers):
    lines, _ = train(roundel, ["localhost"], [workers], tmp_path)
    assert lines[0] == f"training on 60000 images with {workers} workers"
    assert accuracy(lines) >= 0.85


def test_it_reaches_its_accuracy_although_a_worker_is_killed(roundel):
    job = roundel.start("-H", "localhost:2,127.0.0.2:2", "--min-np", 2, program("train_fashion_mnist"))
    job.wait_for("step  100/")
    job.worker(3).kill()
    result = job.wait()
    assert result.status == 0, result
    assert "rank 3 on 127.0.0.2 was killed by SIGKILL" in result.verdict
    assert accuracy(result.lines(0)) >= 0.85


def test_it_needs_no_launcher_and_shows_a_falling_loss():
    done = train_alone()
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"step +\d+/1500  loss (\S+)", done.stdout)]
    assert len(losses) == 15
    assert losses[-1] < losses[0] / 2
    assert accuracy(done.stdout.splitlines()) >= 0.85


@pytest.mark.parametrize("slots", [[2], [3], [2, 1, 1]], ids=str)
def test_many_workers_take_the_same_steps_as_one(anywhere, tmp_path, slots):
    # Few steps, since rounding grows once it tips a rectifier to its other side.
    _, alone = train(*anywhere, [1], tmp_path / "alone", "--steps", 20)
    _, together = train(*anywhere, slots, tmp_path / "together", "--steps", 20)
    assert largest_difference(alone, together) < 1e-6


def test_one_step_more_is_far_beyond_rounding(roundel, tmp_path):
    _, shorter = train(roundel, ["localhost"], [1], tmp_path / "shorter", "--steps", 20)
    _, longer = train(roundel, ["localhost"], [1], tmp_path / "longer", "--steps", 21)
    assert largest_difference(shorter, longer) > 1e-3


def test_a_worker_may_have_no_share_of_a_batch(roundel, tmp_path, tiny_data):
    options = ["--data", tiny_data, "--steps", 5]
    _, alone = train(roundel, ["localhost"], [1], tmp_path / "alone", *options)
    _, together = train(roundel, ["localhost"], [4], tmp_path / "together", *options)
    assert largest_difference(alone, together) < 1e-6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--epochs", "3"], "unknown option '--epochs'"),
        (["--data"], "--data needs a value"),
        (["--save-weights", ""], "--save-weights needs a value"),
        *(
            (["--steps", steps], f"--steps takes a whole number from 1 up, not '{steps}'")
            for steps in ("0", "-1", "1.5", "many", "9" * 30)
        ),
    ],
)
def test_a_bad_argument_is_named(options, message):
    done = train_alone(*options)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"train_fashion_mnist: {message}\n\nusage:")


def test_help_lists_the_options():
    done = train_alone("--help")
    assert done.returncode == 0
    assert re.findall(r"(?m)^  (--\S+)", done.stdout) == ["--data", "--steps", "--save-weights", "--help"]


def with_wrong_checksum(packed):
    return packed[:-8] + bytes([packed[-8] ^ 1]) + packed[-7:]


DAMAGE = {
    "empty": (IMAGES, b"", "ends too early"),
    "a web page": (IMAGES, b"<html>Not Found</html>", "not the expected kind of IDX file"),
    "cut short": (IMAGES, idx([3, 28, 28], bytes(3 * 784))[:-12], "ends too early"),
    "wrong checksum": (LABELS, with_wrong_checksum(idx([3], [0, 4, 9])), "cannot be decompressed"),
    "a huge count": (IMAGES, idx([2**32 - 1, 28, 28], bytes(784)), "ends too early"),
    "no samples": (IMAGES, idx([0, 28, 28], []), "holds no samples"),
    "other images": (IMAGES, idx([1, 32, 32], bytes(1024)), "not 28 by 28 pixels"),
    "surplus bytes": (LABELS, idx([3], [0, 4, 9, 9]), "longer than its header says"),
    "too few labels": (LABELS, idx([2], [0, 4]), "2 labels for 3 images"),
    "an eleventh class": (LABELS, idx([3], [0, 4, 10]), "label 10 is not from 0 to 9"),
}


@pytest.mark.parametrize(("name", "content", "fault"), DAMAGE.values(), ids=DAMAGE.keys())
def test_damaged_data_is_refused(tiny_data, name, content, fault):
    (tiny_data / name).write_bytes(content)
    done = train_alone("--data", tiny_data)
    assert (done.returncode, done.stdout) == (1, "")
    cause, fix = done.stderr.splitlines()
    assert str(tiny_data / name) in cause
    assert fault in cause
    assert "dataset-fashion-mnist" in fix


def test_missing_data_fails_the_job_and_names_the_package(roundel, tmp_path):
    result = roundel.run("-np", 2, program("train_fashion_mnist"), "--data", tmp_path, status=1)
    assert f"{tmp_path / IMAGES}: No such file or directory" in result.stderr
    assert "dataset-fashion-mnist" in result.stderr


def test_data_is_fetched_from_a_mirror_whole_or_not_at_all(tiny_data, tmp_path):
    need_programs("curl")

    def fetch(folder):
        env = {**os.environ, "FASHION_MNIST_URL": tiny_data.as_uri()}
        command = [ROOT / "examples" / "fetch_fashion_mnist", folder]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=30)

    assert fetch(tmp_path / "my data").returncode == 0
    assert "training on 3 images" in train_alone("--data", tmp_path / "my data", "--steps", 1).stdout
    (tiny_data / LABELS).write_text("<html>Not Found</html>")
    assert f"cannot get {tiny_data.as_uri()}/{LABELS}" in fetch(tmp_path / "other").stderr
    assert not (tmp_path / "other").exists()


def test_weights_that_cannot_be_saved_are_an_error(tiny_data):
    done = train_alone("--data", tiny_data, "--steps", 1, "--save-weights", tiny_data / IMAGES)
    assert done.returncode == 1
    assert f"cannot write {tiny_data / IMAGES / 'rank-0.f32'}: Not a directory" in done.stderr
    assert "test accuracy" not in done.stdout
