"""Control groups of a test's own, below the one that the test runs in. They need root."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from harness.needs import need, need_root
from harness.waiting import wait_until

MOUNT = Path("/sys/fs/cgroup")


def own_group(controller: str) -> tuple[Path, int]:
    """The folder of this process's group, and the version of its hierarchy."""
    groups = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    for _, controllers, path in groups:
        if controller in controllers.split(","):
            inside = MOUNT / controller / path.lstrip("/")
            return inside if inside.is_dir() else MOUNT / controller, 1
    return MOUNT / groups[-1][2].lstrip("/"), 2


@contextlib.contextmanager
def cgroup(controller: str, v1: Mapping[str, object], v2: Mapping[str, object]) -> Iterator[str]:
    """Makes a group with these settings, leaving out those for swap where the kernel has none.

    Gives the shell command with which a process joins it.
    """
    need_root("make a cgroup")
    parent, version = own_group(controller)
    need(os.access(parent, os.W_OK), f"a writable {parent}")
    if version == 2:
        # Only a group with no processes of its own can pass a controller on.
        parent = next(
            folder
            for folder in (parent, *parent.parents)
            if controller in (folder / "cgroup.subtree_control").read_text().split()
        )
    folder = parent / f"roundel-test-{uuid.uuid4().hex}"
    folder.mkdir()

    def removed() -> bool:
        with contextlib.suppress(OSError):
            folder.rmdir()
        return not folder.exists()

    try:
        for name, value in (v1 if version == 1 else v2).items():
            if "sw" not in name or (folder / name).exists():
                (folder / name).write_text(str(value))
        yield f"echo $$ > {folder}/cgroup.procs"
    finally:
        wait_until(removed, f"{folder} to be empty")
