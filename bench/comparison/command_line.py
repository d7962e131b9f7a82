"""The options of bench/compare, and the order of its work."""

import argparse
import dataclasses
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import datetime, timezone
from pathlib import Path

from comparison.build_folder import ROOT
from comparison.case import Case
from comparison.catalogue import CASES, PYTHON_CASES
from comparison.core_distance import rows_by_core_distance
from comparison.document import describe_case
from comparison.failure import Failure
from comparison.loopback import confine_to_loopback
from comparison.machine import describe_machine
from comparison.rounds import measure_case
from comparison.sizes import parse_size
from comparison.table import format_table


def _cases(text: str) -> list[Case]:
    known = {case.name: case for case in (*CASES, *PYTHON_CASES)}
    try:
        return [known[name] for name in dict.fromkeys(text.split(","))]
    except KeyError as name:
        raise argparse.ArgumentTypeError(
            f"no case is called {name}; choose from {', '.join(known)}"
        ) from None


def _sizes(text: str) -> list[int]:
    try:
        return sorted({parse_size(size) for size in text.split(",")})
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 1 up")
    return int(text)


def _writable_file(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(
            f"cannot write '{text}'; name a file in a folder that you can write to"
        )
    return path


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bench/compare",
        description="Measures Roundel beside Open MPI and MPICH. At a ratio above 1, Roundel is faster.",
        epilog="cases:\n" + "\n".join(f"  {case.name:21}{case.title}" for case in (*CASES, *PYTHON_CASES)),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--cases", type=_cases, default=CASES, metavar="A,B", help="default: all but those of Python"
    )
    parser.add_argument("--forms", metavar="A,B", help="default: all of each case")
    parser.add_argument("--sizes", type=_sizes, metavar="8,64KiB", help="default: each case's own")
    parser.add_argument(
        "--libraries", metavar="A,B", help="of roundel, openmpi and mpich; Roundel always runs"
    )
    parser.add_argument("--rounds", type=_count, metavar="N", help="default: each case's own")
    parser.add_argument("--seconds", type=_count, metavar="N", help="of each job in the cases with kills")
    parser.add_argument("--json", type=_writable_file, metavar="FILE", help="also write all results there")
    parser.add_argument("--no-setup", action="store_true", help="do not run scripts/setup first")
    return parser


def _announce(progress: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{progress}", end="", file=sys.stderr, flush=True)


def _compare(cases: Sequence[Case]) -> dict[str, object]:
    """Prints each table as it is ready, and returns the JSON document."""
    machine = describe_machine()
    libraries = dict.fromkeys(library for case in cases for library in case.libraries)
    versions = {library.name: library.version() for library in libraries}
    print(", ".join(f"{library.title} {versions[library.name]}" for library in libraries))
    print(f"{machine['processor']}, {machine['cores']} cores, {machine['kernel']}")
    described = []
    for case in cases:
        measured = measure_case(case, _announce)
        _announce("")
        rows = rows_by_core_distance(case, measured)
        print(f"\n{format_table(case, rows)}", flush=True)
        described.append(describe_case(case, rows, measured))
    return {
        "format": 2,
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "machine": machine,
        "versions": versions,
        "cases": described,
    }


def main(arguments: Sequence[str]) -> int:
    """A missed target is a result, not a failure: the status is 0 unless a job fails or is wrong."""
    parser = _parser()
    options = parser.parse_args(arguments)
    cases = [dataclasses.replace(case, rounds=options.rounds or case.rounds) for case in options.cases]
    if options.sizes:
        cases = [case.with_sizes(options.sizes) for case in cases]
    try:
        if options.forms:
            flag = "--forms"
            cases = [case.with_forms(options.forms.split(",")) for case in cases]
        if options.libraries:
            flag = "--libraries"
            cases = [case.with_libraries(options.libraries.split(",")) for case in cases]
        if options.seconds:
            flag = "--seconds"
            cases = [case.with_seconds(options.seconds) for case in cases]
    except ValueError as error:
        parser.error(f"argument {flag}: {error}")
    # So that the job under way is stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        setup = [str(ROOT / "scripts" / "setup"), *sorted({case.setup for case in cases})]
        if not options.no_setup and subprocess.run(setup, stdout=sys.stderr, check=False).returncode != 0:
            raise Failure("scripts/setup failed; see its message above")
        confine_to_loopback()
        # Open MPI names its folder there after the user, who is always root in the namespace.
        with tempfile.TemporaryDirectory(prefix="roundel-compare-") as scratch:
            os.environ["TMPDIR"] = scratch
            document = _compare(cases)
        if options.json:
            options.json.write_text(json.dumps(document, indent=2) + "\n")
    except (Failure, OSError) as error:
        print(f"bench/compare: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
