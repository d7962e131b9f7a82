"""An installed Roundel serves a project that knows nothing of the checkout."""

import re
import shutil
import subprocess

import pytest

from harness import BUILD, ROOT, Job

C_ONLY_PROJECT = """
cmake_minimum_required(VERSION 3.16)
project(OnlyC LANGUAGES C)
find_package(Roundel REQUIRED)
add_executable(hello_c hello.c)
target_link_libraries(hello_c PRIVATE Roundel::roundel)
target_compile_options(hello_c PRIVATE -std=c99 -pedantic-errors)
"""


def output_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_against(prefix, project):
    output_of("cmake", "-S", project, "-B", project / "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", project / "build")
    return project / "build"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the install, as a package or an image would be."""
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libroundel.so"))


@pytest.fixture(scope="module")
def consumers(prefix, tmp_path_factory):
    project = shutil.copytree(ROOT / "examples" / "hello", tmp_path_factory.mktemp("consumer") / "hello")
    return build_against(prefix, project)


@pytest.mark.parametrize("name", ["hello_c", "hello_cpp"])
def test_a_consumer_runs_under_the_installed_launcher(prefix, consumers, tmp_path, request, name):
    assert f"=> {prefix}/" in output_of("ldd", consumers / name)

    command = [
        prefix / "bin" / "roundel",
        "run",
        "-np",
        "3",
        "-H",
        "localhost:2,127.0.0.2:1",
        consumers / name,
    ]
    job = Job(command, env={}, cwd=tmp_path, logs=tmp_path, cluster=None, streams={})
    request.addfinalizer(job.kill)
    result = job.wait()
    assert result.status == 0, result
    for rank in range(3):
        assert result.lines(rank) == [f"rank {rank} of 3: sum 6"]


def test_a_c99_project_needs_no_cpp_compiler(prefix, tmp_path):
    shutil.copy(ROOT / "examples" / "hello" / "hello.c", tmp_path)
    (tmp_path / "CMakeLists.txt").write_text(C_ONLY_PROJECT)
    assert output_of(build_against(prefix, tmp_path) / "hello_c") == "rank 0 of 1: sum 1\n"


def test_the_install_does_not_point_into_the_checkout(prefix, library):
    texts = [path.read_text() for path in prefix.rglob("*.cmake")]
    assert texts
    texts += [output_of("readelf", "--dynamic", path) for path in (library, prefix / "bin" / "roundel")]
    texts = [text.replace(f"{ROOT}/.venv/conda/lib", "") for text in texts]  # Where those are the libraries.
    assert [text for text in texts if f"{ROOT}/" in text or f"{BUILD}/" in text] == []


def test_the_library_exports_the_c_api_and_nothing_else(prefix, library):
    header = "".join(path.read_text() for path in (prefix / "include" / "roundel").glob("*.h"))
    declared = set(re.findall(r"(?m)^ROUNDEL_API [^(]*\b(roundel_\w+)\(", header))
    assert "roundel_allreduce" in declared

    symbols = [line.split() for line in output_of("nm", "--dynamic", "--defined-only", library).splitlines()]
    # A version's name is listed as an absolute symbol.
    assert {name.partition("@")[0] for _, kind, name in symbols if kind != "A"} == declared


def test_the_library_links_neither_grpc_nor_protobuf(library):
    loaded = output_of("ldd", library)
    assert "libc.so" in loaded
    assert re.findall(r"\S*(?:grpc|protobuf(?!-c\.)|absl)\S*", loaded) == []

    # An archive would not show above, but its local symbols do.
    symbols = output_of("nm", "--demangle", library)
    assert "roundel::" in symbols
    assert re.findall(r".*(?:grpc|google::protobuf|absl::).*", symbols) == []
