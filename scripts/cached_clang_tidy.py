"""Runs clang-tidy, for scripts/lint, on the given sources and on those that include the given headers.

A clean result is remembered under a hash of all that it depends on: the tool, its configuration, the compile
commands, and the content of the source and of every header. The checkout's own path is left out, so clones
share results. To forget them, remove ~/.cache/roundel/clang-tidy.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DATABASE = ROOT / "build" / "compile_commands.json"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "roundel" / "clang-tidy"
# The compile commands are GCC's.
CLANG_TIDY = ["clang-tidy", "-p", str(DATABASE.parent), "--quiet", "--extra-arg=-Wno-unknown-warning-option"]
HEADER_SUFFIXES = (".h", ".hpp")


@dataclass(frozen=True)
class Compilation:
    directory: str
    command: str

    def inputs(self) -> set[Path]:
        """Asked of the preprocessor each time, since a new header can hide one that was included before."""
        arguments = shlex.split(self.command)
        output = arguments.index("-o")
        del arguments[output : output + 2]
        rule = output_of([*arguments, "-M"], self.directory).replace("\\\n", " ")
        return {resolve(self.directory, name) for name in shlex.split(rule)[1:]}


def output_of(command: list[str], directory: str | None = None) -> str:
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout


@functools.cache
def resolve(directory: str, name: str) -> Path:
    return Path(directory, name).resolve()


@functools.cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_database() -> dict[Path, list[Compilation]]:
    compilations = defaultdict(list)
    for entry in json.loads(DATABASE.read_text()):
        source = Path(entry["file"]).resolve()
        generated = source.is_relative_to(DATABASE.parent)
        if not generated and source.suffix != ".cu":
            compilations[source].append(Compilation(entry["directory"], entry["command"]))
    return dict(compilations)


def cache_key(source: Path, compilations: list[Compilation], inputs: set[Path]) -> str:
    parts = [
        shlex.join(CLANG_TIDY),
        output_of([*CLANG_TIDY, "--version"]),
        output_of([*CLANG_TIDY, "--dump-config", str(source)]),
        *(compilation.command for compilation in compilations),
        *(f"{path} {content_hash(path)}" for path in inputs),
    ]
    portable = sorted(part.replace(str(ROOT), "") for part in parts)
    return hashlib.sha256("\0".join(portable).encode()).hexdigest()


def check(source: Path, compilations: list[Compilation], wanted: set[Path]) -> str:
    """Returns "unaffected", "remembered", "clean" or "failed"."""
    try:
        inputs = {path for compilation in compilations for path in compilation.inputs()}
        if wanted.isdisjoint(inputs):
            return "unaffected"
        marker = CACHE / cache_key(source, compilations, inputs)
    except subprocess.CalledProcessError as error:
        print(f"{source}: {error.cmd[0]} failed:\n{error.stderr}", flush=True)
        return "failed"
    if marker.exists():
        return "remembered"

    result = subprocess.run([*CLANG_TIDY, str(source)], capture_output=True, text=True, check=False)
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


def main(names: list[str]) -> int:
    if not DATABASE.exists():
        sys.exit(f"{DATABASE} is missing; run scripts/setup lint")
    database = read_database()
    wanted = {Path(name).resolve() for name in names}
    sources = {path for path in wanted if path.suffix not in HEADER_SUFFIXES}
    if unbuilt := sorted(map(str, sources - database.keys())):
        sys.exit(f"no target builds {', '.join(unbuilt)}; add it to one, and run scripts/setup lint")

    candidates = sorted(sources if sources == wanted else database)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(lambda source: check(source, database[source], wanted), candidates))
    print(", ".join(f"{outcomes.count(outcome)} {outcome}" for outcome in ("clean", "remembered", "failed")))
    return 1 if "failed" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
