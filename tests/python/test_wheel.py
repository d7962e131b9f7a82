"""The wheel, installed outside the checkout. Nothing is downloaded: other packages come from .venv."""

import os
import re
import shutil
import site
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import ROOT, Job, program
from harness.needs import AS_ROOT, PATH, need, need_namespaces, need_programs

pytestmark = pytest.mark.timeout(1200)
EXAMPLE = ROOT / "examples" / "python" / "train_torch.py"
MANYLINUX = ROOT / ".venv" / "manylinux"
DATA = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

# A root whose only libraries are those of the sysroot. The arguments before "--" are folders to keep.
OLD_ROOT = """
mkdir root; mount -t tmpfs root root
mkdir root/etc root/usr root/tmp
cp -a "$SYSROOT/lib64" root/lib64; ln -s ../lib64 root/usr/lib64
echo "127.0.0.1 localhost" > root/etc/hosts
while [ "$1" != -- ]; do mkdir -p "root$1"; mount --rbind "$1" "root$1"; shift; done
shift
exec "$CHROOT" root "$@"
"""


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


def start(command, env, folder, request, cluster=None):
    job = Job(list(map(str, command)), env, folder, folder, cluster, {})
    request.addfinalizer(job.kill)
    return job


def await_accuracy(job):
    result = job.wait(300)
    assert result.status == 0, result
    assert float(re.search(r"test accuracy: (.*)", result.stdout)[1]) > 0.8
    return result


def train_through_a_kill(job):
    job.wait_for("epoch 1 is done, on 2 workers", timeout=300)
    victim = job.worker(1)
    libraries = victim.pidfd.read("maps")
    victim.kill()
    assert re.search(r"rank 1 on \S+ was killed by SIGKILL; going on", await_accuracy(job).verdict)
    return libraries


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    need(MANYLINUX.exists(), "Debian 12's packages and micromamba, to build the wheel")
    folder = tmp_path_factory.mktemp("wheel")
    output_of(ROOT / "scripts" / "wheel", "--no-setup", folder)
    (made,) = folder.iterdir()
    return made


def test_one_wheel_serves_every_python_and_needs_no_framework_or_library_of_the_system(wheel, tmp_path):
    assert re.fullmatch(r"roundel-[\d.]+-cp310-abi3-manylinux_2_28_\w+\.whl", wheel.name)
    shown = " ".join(output_of(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert int(re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)_', shown)[1]) <= 28
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    packages = {each.parent.name for each in tmp_path.glob("*/__init__.py")}
    assert packages == {"roundel", "horovod", "lightning_horovod"}
    (metadata,) = tmp_path.glob("*.dist-info/METADATA")
    assert re.findall(r"(?m)Requires-Dist: ([\w-]+)[^;\n]*$", metadata.read_text()) == [
        "cloudpickle",
        "nanobind-backend",
    ]
    entry_points = metadata.with_name("entry_points.txt").read_text()
    assert "[torch.backends]\nroundel = " in entry_points
    assert "[torch.distributed.backends]\nroundel = " in entry_points
    for binary in ("bin/roundel", "lib/libroundel.so.1", "_native.abi3.so"):
        outside = re.findall(r"=> /(?:usr/)?lib/\S*/(\S+)", output_of("ldd", tmp_path / "roundel" / binary))
        names = {name.partition(".")[0] for name in outside}
        assert {"libc"} <= names <= {"libc", "libm", "libdl", "librt", "libpthread", "libresolv", "libgcc_s"}


def test_under_mpirun_the_wheel_finds_its_own_command(wheel, cluster, tmp_path, request):
    need_programs("mpirun.mpich")
    python = install(tmp_path / "environment", wheel) / "python"
    source = "import horovod.numpy as hvd; hvd.init(); print(hvd.allgather_object(hvd.rank()))"
    command = [shutil.which("mpirun.mpich"), "-np", 2, python, "-c", source]
    result = start(command, {"PATH": "/usr/bin:/bin"}, tmp_path, request, cluster).wait(linger=10)
    assert (result.status, result.stdout.count("[0, 1]")) == (0, 2), result


def test_the_wheel_trains_the_example_on_two_hosts_and_survives_a_kill(wheel, cluster, tmp_path, request):
    programs = install(tmp_path / "environment", wheel)
    assert output_of(programs / "horovodrun", "--version") == "0.28.1\n"
    build = output_of(programs / "roundel", "run", "--check-build")
    assert "[X] TensorFlow\n    [X] PyTorch\n    [X] MXNet\n" in build
    assert "CUDA 12.8" in build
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
    command = [
        programs / "roundel",
        "run",
        "--min-np",
        1,
        "-H",
        "h1:1,h2:1",
        "python",
        EXAMPLE,
        "--epochs",
        2,
    ]
    env = {"PATH": f"{programs}:{os.environ['PATH']}"}
    libraries = train_through_a_kill(start(command, env, tmp_path, request, cluster))
    assert re.search(rf"{tmp_path}/\S+/libroundel", libraries)


def test_the_wheel_runs_on_glibc_2_28_with_the_system_calls_of_linux_4_18(wheel, tmp_path, request):
    need_namespaces()
    (packages,) = install(tmp_path / "environment", wheel).parent.glob("lib/*/site-packages")
    (sysroot,) = MANYLINUX.glob("*/sysroot")
    env = {
        "SYSROOT": str(sysroot),
        "CHROOT": shutil.which("chroot", path=PATH),
        "PYTHONPATH": f"{packages}:{site.getsitepackages()[0]}",
        "LD_LIBRARY_PATH": str(MANYLINUX / "lib"),  # For libgcc_s, and PyTorch's libstdc++.
        "USER": "tester",
    }

    def start_there(name, *arguments):
        (tmp_path / name).mkdir()
        keep = ["/proc", "/sys", "/dev", ROOT, DATA, packages]
        inside = ["unshare", *AS_ROOT, "--mount", "sh", "-ec", OLD_ROOT, "-", *keep, "--"]
        command = [program("old_kernel"), "ENOSYS", *inside, packages / "roundel" / "bin" / "roundel"]
        return start([*command, *arguments], env, tmp_path / name, request)

    result = start_there("bench", "bench", "-np", 2, "--max-bytes", 8).wait()
    assert (result.status, "allreduce" in result.stdout) == (0, True), result
    hosts = ["--min-np", 1, "-H", "127.0.0.1:1,127.0.0.2:1"]
    job = start_there("train", "run", *hosts, MANYLINUX / "bin" / "python", EXAMPLE, "--epochs", 2)
    assert "/lib64/libc-2.28.so" in train_through_a_kill(job)


def test_an_install_from_git_trains_the_example(tmp_path, request):
    # With the options of the release preset, it finds all in the compiler's cache.
    env = {**os.environ, "SKBUILD_CMAKE_DEFINE": "ROUNDEL_WARNINGS_AS_ERRORS=ON"}
    programs = install(tmp_path / "environment", f"git+file://{ROOT}", env=env)
    command = [programs / "horovodrun", "-np", 2, programs / "python", EXAMPLE, "--epochs", 1]
    await_accuracy(start(command, {}, tmp_path, request))
