"""Run Windows' own Python under Wine, with the Windows wheels of the dependencies and this clone's sightsmith.

    python scripts/wine.py                               runs the tests that are not slow
    python scripts/wine.py -m sightsmith data photos     gives these arguments to Python

It needs Linux on x86-64, with wine, micromamba and uv. Wine 8 also needs the binutils of MinGW-w64. The first call
installs everything else in build/wine, or in the folder that SIGHTSMITH_WINE names.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
HOME = Path(os.environ.get("SIGHTSMITH_WINE") or ROOT / "build/wine").resolve()
PYTHON_FOLDER = HOME / "python"
PREFIX = HOME / "prefix"  # Wine's drive C: and registry
PYTHON_VERSION = "3.12"
TESTS = ["-m", "pytest", "-m", "not slow"]

# Every Python process under Wine runs this first, even one in a virtual environment.
SITE_CUSTOMISATION = '''
import _winapi
import os


def refuse_link(*arguments, **options):
    """Refuse as Windows does for an ordinary user. Wine would report success, and make no link."""
    raise OSError(0, "A required privilege is not held by the client", None, 1314)


os.symlink = refuse_link
del _winapi.CopyFile2  # Wine 8 lacks this call, and without it shutil copies files by itself.
'''


def set_up() -> None:
    """Make a Wine prefix, and install Python and the wheels beside it."""
    require_programs("wine", "micromamba", "uv")
    HOME.mkdir(parents=True, exist_ok=True)
    python = f"python={PYTHON_VERSION}"
    run("micromamba", "create", "--yes", "--prefix", PYTHON_FOLDER, "--platform", "win-64", "-c", "conda-forge", python)
    # On Linux, micromamba also makes lib/, which Windows' Python cannot tell from its own Lib/.
    shutil.rmtree(PYTHON_FOLDER / "lib", ignore_errors=True)
    (PYTHON_FOLDER / "DLLs/_wmi.pyd").unlink(missing_ok=True)  # It is optional, and calls what Wine 8 lacks.
    (PYTHON_FOLDER / "Lib/sitecustomize.py").write_text(SITE_CUSTOMISATION, encoding="utf-8")

    platform = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", PYTHON_VERSION]
    target = ["--python", sys.executable, "--target", PYTHON_FOLDER / "Lib/site-packages"]
    wheels = ["--requirement", ROOT / "pyproject.toml", "--extra", "all", "--extra", "test", "pip"]
    run("uv", "pip", "install", "--only-binary", ":all:", *platform, *target, *wheels)

    run("wine", "winecfg", "-v", "win10")
    add_random_numbers()


def add_random_numbers() -> None:
    """Give Wine 8 the library from which wheels written in Rust take random numbers. It forwards to an older one."""
    library = PREFIX / "drive_c/windows/system32/bcryptprimitives.dll"
    if library.exists():
        return
    assembler, linker = "x86_64-w64-mingw32-as", "x86_64-w64-mingw32-ld"
    require_programs(assembler, linker)
    with TemporaryDirectory() as folder:
        exports = Path(folder, "exports.def")
        exports.write_text("EXPORTS\nProcessPrng = advapi32.SystemFunction036\n", encoding="ascii")
        no_code = Path(folder, "no_code.o")
        run(assembler, "-o", no_code, os.devnull)
        run(linker, "--dll", "--entry", "0", "-o", library, no_code, exports)


def environment() -> dict[str, str]:
    """Return the environment variables for Wine."""
    return os.environ | {
        "WINEPREFIX": str(PREFIX),
        "WINEDEBUG": "-all",
        "WINEPATH": ";".join(map(windows_path, [PYTHON_FOLDER, PYTHON_FOLDER / "Library/bin"])),
        # A crash must not wait in the debugger, and Microsoft's own C libraries go before Wine's.
        "WINEDLLOVERRIDES": "winedbg.exe=d;ucrtbase,msvcp140,vcruntime140,vcruntime140_1,vcomp140=n,b",
        "KMP_AFFINITY": "disabled",  # torch's OpenMP cannot read the layout of the cores from Wine
        "LC_ALL": "C.UTF-8",  # This is for the names of files. Python still has Windows' code page 1252.
        "PYTHONPATH": windows_path(ROOT / "src"),
    }


def windows_path(path: Path) -> str:
    """Return the path by which Wine knows a file of this machine."""
    return "Z:" + str(path).replace("/", "\\")


def require_programs(*names: str) -> None:
    """Stop unless these programs are installed."""
    missing = [name for name in names if not shutil.which(name)]
    if missing:
        sys.exit(f"This needs {' and '.join(missing)}; docs/platforms.md says where to get them.")


def run(*words: object) -> None:
    """Run a step of the set-up, and stop if it fails."""
    if subprocess.run(list(map(str, words)), env=environment(), stdin=subprocess.DEVNULL).returncode != 0:
        sys.exit(f"The set-up has stopped, since {words[0]} failed for the reason that it gives above.")


def run_python(arguments: list[str]) -> int:
    """Run Windows' Python, copy both its streams to standard output, and return its exit status."""
    command = ["wine", str(PYTHON_FOLDER / "python.exe"), *arguments]
    variables = environment() | {"PYTHONUNBUFFERED": "1"}
    # Python gets a pipe, because under Wine it cannot start with a file of Linux as its output.
    with subprocess.Popen(
        command, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        while chunk := os.read(process.stdout.fileno(), 4096):
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
    return process.returncode


def main() -> None:
    """Set up, unless that has been done for the present dependencies, and then run Python."""
    project = (ROOT / "pyproject.toml").read_bytes()
    installed = HOME / "installed.toml"
    if not installed.exists() or installed.read_bytes() != project:
        set_up()
        installed.write_bytes(project)
    sys.exit(run_python(sys.argv[1:] or TESTS))


if __name__ == "__main__":
    main()
