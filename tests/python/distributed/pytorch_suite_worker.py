"""Runs PyTorch's own tests of torch.distributed, from its wheel, one after another in every worker of a job.

    roundel run -np 3 python pytorch_suite_worker.py test_send_recv 'test_all_reduce_*'       # on Gloo
    roundel run -np 3 --torch-backend roundel python pytorch_suite_worker.py test_send_recv   # on Roundel

With no names it runs them all. The first failure or hang ends the job, since the ranks are then out of step.
All ranks must be on one machine: the suite's barrier works through files.
"""

import argparse
import contextlib
import faulthandler
import fnmatch
import importlib
import os
import sys
import tempfile
import time
import traceback
import unittest
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

# The suite reads these when it is imported. It tests a second init only with a store in a file.
os.environ.update(BACKEND="gloo", INIT_METHOD="file://", PYTORCH_PRINT_REPRO_ON_FAILURE="0")
suite = importlib.import_module("torch.testing._internal.distributed.distributed_test")

# For back ends in these lists, the suite expects profiler events such as "gloo:all_reduce", which Gloo's own
# C++ code records. Without them the same tests run, under the profiler too, and still check every result.
suite.PROFILING_SUPPORTED_BACKENDS.clear()
suite.SEND_RECV_PROFILING_SUPPORTED_BACKENDS.clear()

SKIPS_BY_STATUS = {skip.exit_code: skip.message for skip in suite.TEST_SKIPS.values()}


class Tests(suite.TestDistBackend, suite.DistributedTest._DistTestBase):
    pass


def reason_to_skip(name):
    """What the suite's decorators say, less two reasons that hold for no back end that is tested here.

    The all-to-all tests ask for the name "mpi", and many tests of subgroups for either that name or 8 ranks.
    """
    test = getattr(Tests, name)
    for attribute in ("__unittest_skip_why__", "_skipped_reason"):
        reason = getattr(test, attribute, None)
        if not reason or reason == suite.TEST_SKIPS["small_worldsize"].message:
            continue
        if not (reason.startswith("Only MPI supports") and "all_to_all" in reason):
            return reason
    return None


@contextlib.contextmanager
def shared_directory():
    """A temporary directory of rank 0's. Its name goes through a store, which needs no back end."""
    store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), SIZE, RANK == 0)
    if RANK == 0:
        with tempfile.TemporaryDirectory(prefix="pytorch-suite-") as directory:
            store.set("directory", directory)
            yield Path(directory)
            store.wait([f"finished {rank}" for rank in range(1, SIZE)])
    else:
        yield Path(store.get("directory").decode())
        store.set(f"finished {RANK}", "")


@contextlib.contextmanager
def fresh_state(directory):
    """What a test would find in a new process, where the suite's own runner puts each."""
    for folder in ("barrier", "test_dir"):
        (directory / folder).mkdir(parents=True, exist_ok=True)
    suite.INIT_METHOD = f"file://{directory}/second_store"
    suite.Barrier.barrier_id = 0
    torch.testing._internal.common_utils.set_rng_seed()
    # Once the suite is imported, only its checks for 8 ranks and for an even number of them read BACKEND.
    with mock.patch.dict(os.environ, TEMP_DIR=str(directory), BACKEND="mpi"):
        yield
    dist.set_debug_level_from_env()


def run(name, directory):
    """Returns the test's outcome and a remark, or raises what the test raised."""
    test = Tests(name)
    test.rank, test.file_name = RANK, str(directory / "store")
    began = time.monotonic()
    timeout = timedelta(seconds=suite.CUSTOM_PG_TIMEOUT.get(name, suite.default_pg_timeout))
    dist.init_process_group("gloo", test.init_method, timeout, SIZE, RANK)
    backend = dist.group.WORLD._get_backend(torch.device("cpu")).name()
    test._barrier()
    skipped = None
    try:
        getattr(test, name)()
    except unittest.SkipTest as skip:
        skipped = str(skip)
    except SystemExit as stop:
        if stop.code not in SKIPS_BY_STATUS:
            raise
        skipped = SKIPS_BY_STATUS[stop.code]
    test._barrier()
    dist.destroy_process_group()
    return ("skipped", skipped) if skipped else ("passed", f"{backend}, {time.monotonic() - began:.1f} s")


def report(name, outcome, remark=""):
    print(f"{name} {outcome} {remark}".rstrip(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tests", nargs="*", default=["*"], help="names, or patterns as in the shell")
    parser.add_argument("--exclude", nargs="*", default=[], metavar="TEST", help="names to leave out")
    parser.add_argument("--deadline", type=float, default=60, help="seconds after which a test has hung")
    options = parser.parse_args()

    known = unittest.defaultTestLoader.getTestCaseNames(Tests)
    chosen = []
    for pattern in options.tests:
        matches = fnmatch.filter(known, pattern)
        if not matches:
            parser.error(f"the suite has no test {pattern}")
        chosen += [name for name in matches if name not in chosen and name not in options.exclude]

    with shared_directory() as directory:
        for name in chosen:
            if reason := reason_to_skip(name):
                report(name, "skipped", reason)
                continue
            report(name, "started")
            faulthandler.dump_traceback_later(options.deadline, exit=True, file=sys.__stderr__)
            try:
                with fresh_state(directory / name):
                    report(name, *run(name, directory / name))
            except BaseException:
                traceback.print_exc()
                report(name, "failed")
                # An orderly exit could wait for operations that the other ranks will never join.
                os._exit(1)


if __name__ == "__main__":
    main()
