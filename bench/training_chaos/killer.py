"""Inside a worker: follows its phases, and carries out the plan's kills from a timer."""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from pathlib import Path
from types import FrameType

from comparison.pidfd import Pidfd
from training_chaos import trace
from training_chaos.plan import RECOVERY_PHASES, read_plan

_UNKNOWN_PHASE_SECONDS = 0.003


def _rest_of_host() -> list[Pidfd]:
    """This worker's agent, and the agent's other workers."""
    agent = Pidfd(os.getppid())
    if "agent" not in agent.read("cmdline").split("\0"):
        raise RuntimeError("to kill its host, a worker must be a child of the agent; start it with exec")
    found = [agent]
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            if pid != os.getpid() and (other := Pidfd(pid)).stat()[2] == agent.pid:
                found.append(other)
        except OSError:
            continue
    return found


class Killer:
    def __init__(self, folder: Path) -> None:
        self.scenario, self._kills = read_plan(folder)
        self._folder = folder
        self._rank = self._size = self._step = self._first_step = -1
        self._next = 0  # The kill that is due in this generation.
        self._phase, self._begun = "", 0.0
        self._lengths: dict[str, list[float]] = defaultdict(list)
        self._is_armed = False
        self._bystanders: list[Pidfd] = []
        self._dying = threading.Lock()

    @property
    def is_done(self) -> bool:
        return self._next == len(self._kills)

    def begin(self, rank: int, size: int) -> None:
        """At the start of the elastic function."""
        self._leave()
        self._rank, self._size = rank, size
        self.enter("restore")

    def resume(self, step: int) -> None:
        self._first_step = step
        self.enter(trace.RESUMED, step)

    def finish(self, result: object) -> None:
        self._leave()
        self._record(trace.FINISHED, result)

    def enter(self, phase: str, step: int | None = None) -> None:
        self._leave()
        self._step = self._step if step is None else step
        if phase in RECOVERY_PHASES:
            self._next = len(list(self._folder.glob("kill.*")))
        self._record(phase)
        self._phase, self._begun = phase, time.monotonic()
        if self._is_due():
            self._arm()

    def _leave(self) -> None:
        if self._is_armed:  # The phase has been shorter than ever.
            self._die()
        self._lengths[self._phase].append(time.monotonic() - self._begun)
        self._phase = ""

    def _is_due(self) -> bool:
        if self.is_done:
            return False
        kill = self._kills[self._next]
        is_time = self._size == self.scenario.size and self._step - self._first_step == kill.steps
        return (kill.phase, kill.rank) == (self._phase, self._rank) and (
            is_time or kill.phase in RECOVERY_PHASES
        )

    def _arm(self) -> None:
        kill = self._kills[self._next]
        (self._folder / f"kill.{self._next}").touch(exist_ok=False)
        self._bystanders = _rest_of_host() if kill.takes_host else []
        self._is_armed = True
        shortest = min(self._lengths[kill.phase] or [_UNKNOWN_PHASE_SECONDS])
        # A handler runs only between bytecodes. A thread also runs in native calls, but may wait for a core.
        delay, is_set = kill.fraction * shortest + 1e-6, threading.Event()
        threading.Thread(target=self._die_after, args=(is_set, delay)).start()
        signal.signal(signal.SIGALRM, lambda _, frame: None if self._dying.locked() else self._die(frame))
        is_set.set()
        signal.setitimer(signal.ITIMER_REAL, delay)

    def _die_after(self, is_set: threading.Event, delay: float) -> None:
        is_set.wait()
        time.sleep(delay)
        self._die()

    def _die(self, frame: FrameType | None = None) -> None:
        with self._dying:
            frame = frame or sys._current_frames()[threading.main_thread().ident or 0]
            place = f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}"
            place = "at its edge" if frame.f_code.co_filename == __file__ else place
            pids = [each.pid for each in self._bystanders]
            self._record(trace.KILLED, {"kill": self._next, "place": place, "bystanders": pids})
            for each in self._bystanders:
                each.send_signal(signal.SIGKILL)
            signal.raise_signal(signal.SIGKILL)

    def _record(self, name: str, detail: object = None) -> None:
        host = os.environ["HOROVOD_HOSTNAME"]
        trace.append(
            self._folder, trace.Event(name, os.getpid(), host, self._rank, self._size, self._step, detail)
        )
