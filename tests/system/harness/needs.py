"""What some tests need of the machine. Where it is missing they are skipped, but in CI they fail."""

import functools
import os
import shutil
import subprocess

import pytest

# An ordinary user's has no sbin.
PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"
AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]


def need(condition: object, what: str) -> None:
    __tracebackhide__ = True
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need_root(purpose: str) -> None:
    need(os.geteuid() == 0, f"root, to {purpose}")


def need_programs(*names: str) -> None:
    missing = [name for name in names if not shutil.which(name, path=PATH)]
    need(not missing, ", ".join(missing))


@functools.cache
def _can_unshare() -> bool:
    command = ["unshare", *AS_ROOT, "--net", "--mount", "--pid", "--mount-proc", "--kill-child", "true"]
    return subprocess.run(command, capture_output=True, timeout=30).returncode == 0


def need_namespaces() -> None:
    need_programs("unshare", "nsenter")
    need(_can_unshare(), "root, or permission to make user namespaces")
