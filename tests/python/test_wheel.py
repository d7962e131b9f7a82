"""The wheel, installed outside the checkout. Nothing is downloaded: other packages come from .venv."""

import os
import re
import site
import subprocess
import sys
import zipfile

import pytest

from harness import ROOT, Job

pytestmark = pytest.mark.timeout(1200)
EXAMPLE = ROOT / "examples" / "python" / "train_torch.py"


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=1100, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, what, **options):
    """Into a new environment, whose bin folder it gives."""
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0] + "\n")
    pip = [
        folder / "bin" / "python",
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
    ]
    output_of(*pip, what, **options)
    where = output_of(
        folder / "bin" / "python", "-c", "import horovod.common.basics as b; print(b.__file__)", cwd=folder
    )
    assert where.startswith(str(packages))
    return folder / "bin"


def train(programs, hosts, folder, cluster=None):
    command = [programs / "horovodrun", "-np", "2", "-H", hosts, "python", EXAMPLE, "--epochs", "1"]
    job = Job(list(map(str, command)), {"PATH": f"{programs}:/usr/bin:/bin"}, folder, folder, cluster, {})
    try:
        result = job.wait(200)
    finally:
        job.kill()
    assert result.status == 0, result
    assert float(result.lines(0)[-1].removeprefix("test accuracy: ")) > 0.8


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(ROOT / "scripts" / "wheel", "--no-setup", folder)
    (made,) = folder.iterdir()
    return made


def test_one_wheel_serves_every_python_and_needs_no_framework_or_library_of_the_system(wheel, tmp_path):
    assert re.fullmatch(r"roundel-[\d.]+-cp310-abi3-manylinux.*\.whl", wheel.name)
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    (metadata,) = tmp_path.glob("*.dist-info/METADATA")
    assert re.findall(r"(?m)Requires-Dist: ([\w-]+)[^;\n]*$", metadata.read_text()) == [
        "cloudpickle",
        "nanobind-backend",
    ]
    for binary in ("bin/roundel", "lib/libroundel.so.1", "_native.abi3.so"):
        outside = re.findall(r"=> /(?:usr/)?lib/\S*/(\S+)", output_of("ldd", tmp_path / "roundel" / binary))
        assert set(outside) <= {"libc.so.6", "libm.so.6", "libresolv.so.2", "libgcc_s.so.1"}


def test_the_wheel_trains_the_example_over_ssh(wheel, cluster, tmp_path):
    programs = install(tmp_path / "environment", wheel)
    assert output_of(programs / "horovodrun", "--version") == "0.28.1\n"
    assert "[X] TensorFlow\n    [X] PyTorch\n    [X] MXNet\n" in output_of(
        programs / "roundel", "run", "--check-build"
    )
    assert "allreduce" in output_of(programs / "roundel", "bench", "--max-bytes", "8")
    mistake = """
import horovod.numpy as hvd, numpy
hvd.init()
try:
    hvd.broadcast(numpy.zeros(1), root_rank=5)
except Exception as error:
    print("refused:", error)
"""
    assert "refused:" in output_of(programs / "python", "-c", mistake, cwd=tmp_path)
    train(programs, "h1:1,h2:1", tmp_path, cluster)


def test_an_install_from_git_trains_the_example(tmp_path):
    # With the options of scripts/wheel, it finds all in the compiler's cache.
    env = {**os.environ, "SKBUILD_CMAKE_DEFINE": "ROUNDEL_WARNINGS_AS_ERRORS=ON"}
    train(install(tmp_path / "environment", f"git+file://{ROOT}", env=env), "localhost:2", tmp_path)
