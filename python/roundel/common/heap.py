"""Has glibc keep the memory of freed gradients.

Gradients are freed together once they are reduced. glibc then returns the top of its heap to the system, and
the next backward pass faults every page in again, which takes longer than the allreduce.
"""

import ctypes
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# glibc raises both thresholds by itself, up to this and twice this, but no longer once either has been set.
_LARGEST_ON_HEAP = 32 << 20
_LARGEST_SETTING = 2**31 - 1
_kept = 0


def keep_freed(size: int) -> None:
    """Does nothing if the user has chosen a threshold, or with another C library."""
    global _kept
    settings = " ".join([*os.environ, os.environ.get("GLIBC_TUNABLES", "")]).lower().replace(".", "_")
    if size <= _kept or "malloc_trim_threshold" in settings or "malloc_mmap_threshold" in settings:
        return
    _kept = size
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt and mallopt(_M_MMAP_THRESHOLD, _LARGEST_ON_HEAP):
        mallopt(_M_TRIM_THRESHOLD, min(size + 2 * _LARGEST_ON_HEAP, _LARGEST_SETTING))
