"""Facts about this machine and this process (processor, threads, speed, memory), and tuning of the memory allocator."""

import ctypes
import os
import platform
import re
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

# The numbers by which glibc's `mallopt` knows its settings, from malloc.h.
_M_TRIM_THRESHOLD = -1  # how much free memory the heap may hold before it is given back to the system
_M_MMAP_THRESHOLD = -3  # the size from which a block is mapped by itself, and given back as soon as it is freed

# The lines of /proc/cpuinfo that tell processors apart. The instruction sets are "flags" on x86 and "Features" on ARM.
_CPUINFO_KEYS = ("vendor_id", "model name", "flags", "Features")


@cache
def processor_description() -> str:
    """Return the processor's maker, model and instruction sets in one line, as far as the system tells them."""
    cpuinfo = Path("/proc/cpuinfo")
    if not cpuinfo.is_file():
        return f"{platform.machine()} {platform.processor()}"
    first_core, _, _ = cpuinfo.read_text(encoding="utf-8").partition("\n\n")
    return " ".join(line for line in first_core.splitlines() if line.startswith(_CPUINFO_KEYS))


def processor_name() -> str:
    """Return the name of the processor's model, for people to read."""
    if match := re.search(r"model name\s*: (.*?)(?: flags|$)", processor_description()):
        return match[1]
    return platform.processor() or platform.machine()


def thread_count() -> int:
    """Return how many threads an engine may compute on.

    This is torch's setting if torch is loaded, or else OMP_NUM_THREADS, or else the number of physical cores.
    """
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()

    import loky  # imported late, so that `--help` need not wait for it

    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal() and int(setting) > 0:
        return int(setting)
    return loky.cpu_count(only_physical_cores=True)


def keep_freed_memory() -> None:
    """Stop glibc from giving freed memory back to the system, which makes each step fault its pages in again.

    Only the command line and its workers call this, since a library must not change its host program's allocator.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # the most that glibc accepts
    libc.mallopt(_M_TRIM_THRESHOLD, 2**30)

    # Pillow's blocks are made larger than the mmap threshold, so that they are still given back. Otherwise each thread
    # would keep the memory of the largest picture that it has decoded.
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")


def release_freed_memory() -> None:
    """Make glibc give freed memory back to the system. Otherwise each thread keeps what it has freed for itself."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def time_fastest_call(work: Callable[[], object], tries: int = 2) -> float:
    """Call a function several times, and return the seconds that the fastest call took. The first includes warm-up."""
    durations = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        durations.append(time.perf_counter() - start)
    return min(durations)


def peak_memory_bytes() -> int:
    """Return the most memory that this process has held."""
    if sys.platform == "win32":
        # This is PROCESS_MEMORY_COUNTERS. Its first eight bytes hold two smaller numbers, and the peak follows them.
        counters = (ctypes.c_uint64 * 9)()
        this_process = ctypes.c_void_p(-1)
        ctypes.windll.psapi.GetProcessMemoryInfo(this_process, counters, ctypes.sizeof(counters))
        return counters[1]

    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024  # macOS counts in bytes, and Linux in kilobytes
