"""Turn a library's failure to import into one sentence, with the command that mends it.

A failure is recognised by where it arose, since a library can raise any exception while it is imported. This module
uses only the standard library, so that it works whichever of the others is broken.
"""

import re
import shlex
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from types import FrameType

from sightsmith.support.errors import BrokenLibrary, SightsmithError

# The libraries that sightsmith depends on: the name that is imported, and the name that pip installs.
DISTRIBUTIONS = {
    "av": "av",
    "braceexpand": "braceexpand",
    "cv2": "opencv-python-headless",
    "diskcache": "diskcache",
    "fastapi": "fastapi",
    "fastapi_offline": "fastapi-offline",
    "filelock": "filelock",
    "google": "protobuf",
    "google.protobuf": "protobuf",  # other packages share the `google` folder, so it can exist without protobuf
    "httptools": "httptools",
    "huggingface_hub": "huggingface_hub",
    "imagecodecs": "imagecodecs",
    "jinja2": "jinja2",
    "loky": "loky",
    "markupsafe": "markupsafe",
    "numpy": "numpy",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "onnxscript": "onnxscript",
    "open_clip": "open_clip_torch",
    "openpyxl": "openpyxl",
    "openvino": "openvino",
    "PIL": "pillow",
    "pillow_heif": "pillow-heif",
    "platformdirs": "platformdirs",
    "prometheus_client": "prometheus-client",
    "pyarrow": "pyarrow",
    "pydantic": "pydantic",
    "python_multipart": "python-multipart",
    "rich": "rich",
    "safetensors": "safetensors",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "starlette": "starlette",
    "tensorboard": "tensorboard",
    "threadpoolctl": "threadpoolctl",
    "tifffile": "tifffile",
    "timm": "timm",
    "tokenizers": "tokenizers",
    "torch": "torch",
    "torchvision": "torchvision",
    "typer": "typer",
    "uvicorn": "uvicorn",
}


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Raise `BrokenLibrary` in place of a library's failure to import. Every other exception passes unchanged."""
    try:
        yield
    except (BrokenLibrary, MemoryError):  # installing anew does not mend a lack of memory
        raise
    except Exception as error:
        for cause in _causes(error):
            library = _failed_library(cause)
            if library:
                raise BrokenLibrary(_explanation(library, cause)) from cause
        raise


def package_folder(library: str) -> Path:
    """Return the folder of an installed library without importing it."""
    spec = find_spec(library)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {library!r}", name=library)
    return Path(spec.origin).parent


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error, and then those that sightsmith caught and reported as this one.

    Code that reads a file reports any exception as damage to the file, though the library that reads it may be broken.
    """
    yield error
    caught = error.__context__
    if not isinstance(error, SightsmithError) or caught is None or caught.__traceback__ is None:
        return
    # The context can also be an error that the caller was handling when it called sightsmith.
    if _package_of(caught.__traceback__.tb_frame) == "sightsmith":
        yield from _causes(caught)


def _failed_library(error: BaseException) -> str | None:
    """Return the library whose import raised this error, or None if the error arose elsewhere."""
    # A library that is not there at all is named by the error.
    if isinstance(error, ImportError) and error.name in DISTRIBUTIONS and not sys.modules.get(error.name):
        return error.name

    # A library whose first file cannot be compiled never runs, so it has no frame.
    if isinstance(error, SyntaxError) and error.filename:
        file = Path(error.filename)
        if file.name == "__init__.py" and file.parent.name in DISTRIBUTIONS:
            return file.parent.name

    # The innermost import is the one at fault: timm fails because torchvision does.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        if frame.f_code.co_name == "<module>" and _package_of(frame) in DISTRIBUTIONS:
            return _package_of(frame)

    # A compiled module has no frame either, and its library's other files may have loaded well.
    if isinstance(error, ImportError) and error.path and error.name not in sys.modules:
        return _library_holding(Path(error.path))
    return None


def _package_of(frame: FrameType) -> str:
    """Return the top-level package of the code that a frame runs."""
    module_name = frame.f_globals.get("__name__", "")
    return module_name.partition(".")[0]


def _library_holding(file: Path) -> str | None:
    """Return the imported library in whose folder this file lies, if there is one."""
    for library in DISTRIBUTIONS:
        folders = getattr(sys.modules.get(library), "__path__", [])
        if any(file.is_relative_to(folder) for folder in folders):
            return library
    return None


def _explanation(library: str, error: BaseException) -> str:
    """Return the sentence that gives the cause of a failed import and the command that mends it."""
    name = DISTRIBUTIONS[library]
    version = _installed_version(name)
    fault = f"{name} is not installed"
    if version is not None:
        fault = f"{name} {version} cannot be imported ({_reason(error)})"

    if library in ("torch", "torchvision"):
        # Either one, installed alone, may be of another build than the other.
        command = _pip_install("--force-reinstall", "torch", "torchvision")
        return f"{fault}; install torch and torchvision as a pair, from one index: {command}"
    if version is None:
        return f"{fault}; install it with: {_pip_install(name)}"
    if library != "timm":
        return f"{fault}; install it anew with: {_pip_install('--force-reinstall', name)}"

    # Installed anew with its dependencies, timm would also replace the build of torch that the user chose.
    lacks_dependency = isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] != library
    if lacks_dependency:
        return f"{fault}; install what it lacks with: {_pip_install(name)}"
    return f"{fault}; install it anew with: {_pip_install('--force-reinstall', '--no-deps', name)}"


def _installed_version(distribution: str) -> str | None:
    """Return the version of a package that pip has installed, or None if it is not installed."""
    from importlib import metadata  # imported late, so that `--help` need not wait for it

    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def _reason(error: BaseException) -> str:
    """Return an error's type and the start of its message, on one line. Some libraries' messages fill a page."""
    first_paragraph = re.split(r"\n\s*\n", str(error).strip())[0]
    words = " ".join(first_paragraph.split())
    return f"{type(error).__name__}: {words}".rstrip(".: ")


def _pip_install(*arguments: str) -> str:
    """Return a command that installs into this Python's environment, which need not be the shell's active one."""
    if find_spec("pip") is None and shutil.which("uv"):  # uv makes environments without pip
        words = ["uv", "pip", "install", "--python", sys.executable, *arguments]
    else:
        words = [sys.executable, "-m", "pip", "install", *arguments]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
