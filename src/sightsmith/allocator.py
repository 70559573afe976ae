"""A setting for processes that are ours alone; a library call leaves its host's allocator as it is."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for mallopt


def keep_freed_memory() -> None:
    """glibc hands each freed activation back to the system, and the next step faults every page in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
