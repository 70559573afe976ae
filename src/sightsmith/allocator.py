"""An allocator setting for the command line and its workers. Library calls do not change the allocator."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for mallopt


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system, which makes each step fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
        # Blocks above that threshold are returned, so each thread does not keep the memory of its largest picture.
        os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")
