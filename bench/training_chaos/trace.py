"""One file in which all workers of a job say what they are doing."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

RESUMED, KILLED, FINISHED = "resumed", "killed", "finished"


@dataclass(frozen=True)
class Event:
    name: str  # One of those three, or a phase that begins.
    pid: int
    host: str
    rank: int
    size: int
    step: int
    detail: Any = None


def append(folder: Path, event: Event) -> None:
    descriptor = os.open(folder / "trace", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
    os.write(descriptor, json.dumps(dataclasses.astuple(event)).encode() + b"\n")
    os.close(descriptor)


def read(folder: Path) -> list[Event]:
    return [Event(*json.loads(line)) for line in (folder / "trace").read_text().splitlines()]
