"""Processes that are held by a descriptor, so that a signal cannot reach one that has inherited their id."""

import ctypes
import errno
import os
import weakref

# On every architecture. Some builds of Python, conda-forge's among them, lack the functions for these.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434
_syscall = ctypes.CDLL(None, use_errno=True).syscall


def open_pollable(child: int) -> int:
    """A descriptor that becomes readable when the child ends."""
    descriptor: int = _syscall(_PIDFD_OPEN, child, 0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"cannot open a pidfd: {os.strerror(ctypes.get_errno())}")
    return descriptor


class Pidfd:
    """An open folder of /proc is a pidfd. What is read through it is of the process that gets the signals.

    Opening and reading raise OSError once the process has gone.
    """

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._folder = os.open(f"/proc/{pid}", os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._folder)

    def read(self, name: str) -> str:
        with open(os.open(name, os.O_RDONLY, dir_fd=self._folder), "rb") as file:
            return os.fsdecode(file.read())

    def readlink(self, name: str) -> str:
        return os.readlink(name, dir_fd=self._folder)

    def stat(self) -> tuple[str, str, int, int]:
        """Its name, state, parent and process group."""
        head, _, tail = self.read("stat").rpartition(")")
        state, parent, group = tail.split()[:3]
        return head.partition("(")[2], state, int(parent), int(group)

    def parent(self) -> "Pidfd":
        while True:
            pid = self.stat()[2]
            held = Pidfd(pid)
            if self.stat()[2] == pid:  # Or else the parent has died meanwhile.
                return held

    def send_signal(self, number: int) -> None:
        """Does nothing to a process that has gone."""
        failed = _syscall(_PIDFD_SEND_SIGNAL, self._folder, int(number), None, 0) != 0
        if failed and (error := ctypes.get_errno()) != errno.ESRCH:
            raise OSError(error, f"cannot signal process {self.pid} by its pidfd: {os.strerror(error)}")
