"""What this machine is."""

import os
import platform
import re
import sys
from functools import cache
from pathlib import Path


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
