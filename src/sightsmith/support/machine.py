"""What this machine is, and the setting of its allocator."""

import ctypes
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for mallopt


@cache
def processor() -> str:
    """The maker, model and instruction sets, as far as the system tells them."""
    info = Path("/proc/cpuinfo")
    if not info.is_file():
        return f"{platform.machine()} {platform.processor()}"
    first = info.read_text().split("\n\n")[0].splitlines()
    return " ".join(line for line in first if line.startswith(("vendor_id", "model name", "flags", "Features")))


def processor_name() -> str:
    named = re.search(r"model name\s*: (.*?)(?: flags|$)", processor())
    return named[1] if named else platform.processor() or platform.machine()


def threads() -> int:
    """How many an engine may use. Where torch is loaded, its setting counts."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    import loky

    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else loky.cpu_count(only_physical_cores=True)


def keep_freed_memory() -> None:
    """Stop glibc from returning freed memory to the system, which makes each step fault its pages in again.

    Only the command line and its workers call this; a library must not change the allocator.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 * 2**20)  # the most that it accepts
        libc.mallopt(_TRIM_THRESHOLD, 2**30)
        # Blocks above that threshold are returned, so each thread does not keep the memory of its largest picture.
        os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")


def timed(work: Callable[[], object], tries: int = 2) -> float:
    """The least time of several tries, as the first sets things up."""
    times = []
    for _ in range(tries):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def peak_bytes() -> int:
    """The most memory that this process has held; 0 on Windows, which has no `resource`."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
