"""Runs clang-tidy, for scripts/lint, on every compilation that reads one of the given files.

A clean result is remembered under a hash of all that it depends on: the tool, its configuration, the compile
commands, and the content of the source and of every header. The checkout's own path is left out, so clones
share results. To forget them, remove ~/.cache/roundel/clang-tidy.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATABASE = ROOT / "build" / "compile_commands.json"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roundel" / "clang-tidy"
# The compile commands are GCC's.
CLANG_TIDY = ["clang-tidy-22", "--quiet", "--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-error"]
SOURCE_SUFFIXES = (".c", ".cc")


@dataclass(frozen=True)
class Compilation:
    source: Path
    directory: str
    command: tuple[str, ...]  # The compiler and its options, with no file.
    analyzes: bool = True

    def members(self) -> list[Path]:
        """Of a unified source, in their order."""
        return [Path(name).resolve() for name in re.findall(r'#include "(.*)"', self.source.read_text())]

    @functools.cache  # noqa: B019
    def inputs(self) -> set[Path]:
        """Asked of the preprocessor each time, since a new header can hide one that was included before."""
        rule = output_of([*self.command, "-M", str(self.source)], self.directory).replace("\\\n", " ")
        return {resolve(self.directory, name) for name in shlex.split(rule)[1:]}


def output_of(command: list[str], directory: str | None = None) -> str:
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


@functools.cache
def resolve(directory: str, name: str) -> Path:
    return Path(directory, name).resolve()


@functools.cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_database() -> list[Compilation]:
    compilations = []
    for entry in json.loads(DATABASE.read_text()):
        source = Path(entry["file"]).resolve()
        generated = source.is_relative_to(DATABASE.parent)
        if source.suffix != ".cu" and (not generated or source.parent.name == "Unity"):
            words = shlex.split(entry["command"])
            compilations.append(Compilation(source, entry["directory"], tuple(words[: words.index("-o")])))
    return compilations


def configuration_of(inputs: set[Path]) -> Path:
    """A unified source lies in build/, and takes the configuration of the sources that it includes."""
    own = min(
        path for path in inputs if path.suffix in SOURCE_SUFFIXES and not path.is_relative_to(DATABASE.parent)
    )
    return next(folder / ".clang-tidy" for folder in own.parents if (folder / ".clang-tidy").exists())


def cache_key(tool: list[str], compilation: Compilation) -> str:
    parts = [
        shlex.join([*tool, *compilation.command]),
        output_of([*tool, "--version"]),
        output_of([*tool, "--dump-config", str(compilation.source), "--"]),
        *(f"{path} {content_hash(path)}" for path in compilation.inputs()),
    ]
    portable = sorted(part.replace(str(ROOT), "") for part in parts)
    return hashlib.sha256("\0".join(portable).encode()).hexdigest()


def check(compilation: Compilation, wanted: set[Path]) -> str:
    """Returns "unaffected", "remembered", "clean" or "failed"."""
    source = compilation.source
    try:
        inputs = compilation.inputs()
        if wanted.isdisjoint(inputs):
            return "unaffected"
        tool = [*CLANG_TIDY, f"--config-file={configuration_of(inputs)}"]
        if not compilation.analyzes:
            tool.append("--checks=-clang-analyzer-*")
        marker = CACHE / cache_key(tool, compilation)
    except subprocess.CalledProcessError as error:
        print(f"{source}: {error.cmd[0]} failed:\n{error.stderr}", flush=True)
        return "failed"
    if marker.exists():
        return "remembered"

    command = [*tool, str(source), "--", *compilation.command[1:]]
    result = subprocess.run(command, cwd=compilation.directory, capture_output=True, text=True, check=False)
    # A broken configuration is only reported, after which clang-tidy goes on with its defaults.
    complaints = result.stdout + re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stderr)
    if result.returncode != 0 or complaints:
        print(f"{source}:\n{complaints}", flush=True)
        return "failed"
    if all(content_hash(path) == content_hash.__wrapped__(path) for path in inputs):  # Not edited meanwhile.
        with contextlib.suppress(OSError):
            CACHE.mkdir(parents=True, exist_ok=True)
            marker.touch()
    return "clean"


def analyzing_only_changes(compilations: list[Compilation], commit: str) -> Iterator[Compilation]:
    """The static analyzer takes most of the time, so only the changed sources get it, each by itself."""
    names = output_of(["git", "diff", "--name-only", "-z", commit, "--", "*.c", "*.cc"], str(ROOT))
    # The analyzer is off for the tests.
    changed = {ROOT / name for name in names.split("\0") if name and not name.startswith("tests/")}
    for compilation in compilations:
        yield replace(compilation, analyzes=compilation.source in changed)
        if compilation.source.parent.name == "Unity":
            yield from (
                replace(compilation, source=each) for each in compilation.members() if each in changed
            )


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("--analyze-since", metavar="COMMIT")
    parser.add_argument("files", nargs="+", type=Path)
    options = parser.parse_args()
    if not DATABASE.exists():
        sys.exit(f"{DATABASE} is missing; run scripts/setup lint")
    compilations = read_database()
    if options.analyze_since:
        compilations = list(analyzing_only_changes(compilations, options.analyze_since))
    wanted = {path.resolve() for path in options.files}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda compilation: check(compilation, wanted), compilations))
    print(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("clean", "remembered", "failed")))
    if "failed" in outcomes:
        return 1
    built = {path for compilation in compilations for path in compilation.inputs()}
    if unbuilt := sorted(str(path) for path in wanted - built if path.suffix in SOURCE_SUFFIXES):
        sys.exit(f"no target builds {', '.join(unbuilt)}; add it to one, and run scripts/setup lint")
    return 0


if __name__ == "__main__":
    sys.exit(main())
