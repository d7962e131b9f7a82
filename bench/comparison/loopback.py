"""Keeps every job's traffic on this machine, with no option that would change a library's defaults."""

import ctypes
import fcntl
import os
import socket
import struct
from pathlib import Path

from comparison.failure import Failure

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _unshare(flags: int) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _unshare_without_privilege() -> None:
    user, group = os.geteuid(), os.getegid()
    _unshare(_CLONE_NEWUSER | _CLONE_NEWNET)
    # As root in there, so that the programs which make hosts keep their privileges.
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def confine_to_loopback() -> None:
    """Moves this process, and so all that it starts, to a new network namespace."""
    try:
        try:
            _unshare(_CLONE_NEWNET)
        except PermissionError:
            _unshare_without_privilege()
        with socket.socket() as handle:
            fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    except OSError as error:
        raise Failure(
            f"cannot make a network namespace for the jobs: {error.strerror}. Run as root, or allow user "
            "namespaces; a container needs CAP_SYS_ADMIN and CAP_NET_ADMIN."
        ) from error
