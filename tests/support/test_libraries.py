"""A library that fails to import gets one sentence and a command, while our own bugs keep their traceback."""

import importlib
import re
import shlex
import subprocess
import sys
from importlib import machinery, metadata

import pytest
from helpers import FULL, finish, start

from sightsmith import SightsmithError
from sightsmith.support.errors import BrokenLibrary
from sightsmith.support.libraries import DISTRIBUTIONS, explaining_imports, package_folder
from sightsmith.support.options import public_function

NMS = "raise RuntimeError('operator torchvision::nms does not exist')"
LIBGL = "raise ImportError('libGL.so.1: cannot open shared object file: No such file or directory')"
join_words = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
PIP_INSTALL = join_words([sys.executable, "-m", "pip", "install"])


@pytest.fixture
def replace_library(tmp_path, monkeypatch):
    """Give a function that puts a package with some source in the place of an installed library."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("shutil.which", lambda _: None)

    def replace(name, source):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text(source)
        importlib.invalidate_caches()
        monkeypatch.setitem(sys.modules, name, None)  # so that whatever was there, or nothing, is put back
        del sys.modules[name]
        return tmp_path / name

    return replace


def message_for(module):
    """Return what a user is told when this module is imported."""
    with pytest.raises(BrokenLibrary) as raised, explaining_imports():
        importlib.import_module(module)
    return str(raised.value)


def test_the_innermost_library_is_blamed_and_torchvision_comes_with_its_torch(replace_library):
    replace_library("torchvision", NMS)
    replace_library("timm", "import torchvision")
    message = message_for("timm")
    assert message.startswith(f"torchvision {metadata.version('torchvision')} cannot be imported")
    assert "(RuntimeError: operator torchvision::nms does not exist)" in message
    assert message.endswith(f"{PIP_INSTALL} --force-reinstall torch torchvision")


@pytest.mark.parametrize(
    ("library", "source", "cause", "arguments"),
    [
        ("cv2", LIBGL, "libGL.so.1", "--force-reinstall opencv-python-headless"),
        ("scipy", "raise ValueError('dtype size\\nchanged.\\n\\nA page.')", "size changed)", "--force-reinstall scipy"),
        ("onnxruntime", "def cut_short(", "SyntaxError", "--force-reinstall onnxruntime"),
        ("timm", "import timm.lost_file", "timm.lost_file", "--force-reinstall --no-deps timm"),
        ("timm", "import its_dependency", "its_dependency", "timm"),
    ],
)
def test_a_broken_library_gets_its_cause_and_its_command(replace_library, library, source, cause, arguments):
    replace_library(library, source)
    message = message_for(library)
    assert cause in message
    assert message.endswith(f"{PIP_INSTALL} {arguments}")


def test_a_compiled_module_that_does_not_load_is_laid_to_its_library(replace_library):
    folder = replace_library("tifffile", "")
    (folder / f"damaged{machinery.EXTENSION_SUFFIXES[0]}").write_bytes(b"no machine code")
    assert message_for("tifffile.damaged").endswith("--force-reinstall tifffile")


def test_a_library_that_is_not_installed_is_named_as_pip_knows_it(monkeypatch):
    def no_version(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setitem(sys.modules, "sklearn", None)
    monkeypatch.setattr(metadata, "version", no_version)
    monkeypatch.setattr("shutil.which", lambda _: None)
    expected = f"scikit-learn is not installed; install it with: {PIP_INSTALL} scikit-learn"
    assert message_for("sklearn") == expected
    with pytest.raises(BrokenLibrary, match="scikit-learn is not installed"), explaining_imports():
        package_folder("sklearn")


def test_an_environment_without_pip_is_mended_with_uv(replace_library, monkeypatch):
    replace_library("cv2", LIBGL)
    monkeypatch.setitem(sys.modules, "pip", None)
    monkeypatch.setattr("shutil.which", lambda name: name)
    assert join_words(["uv", "pip", "install", "--python", sys.executable]) in message_for("cv2")


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("import numpyy", ModuleNotFoundError),
        ("import sightsmith.nowhere", ModuleNotFoundError),
        ("import numpy.nowhere", ModuleNotFoundError),
        ("from numpy import nothing", ImportError),
        ("import numpy; numpy.stack([])", ValueError),
        ("import users_own", RuntimeError),
    ],
)
def test_a_bug_is_not_taken_for_a_broken_library(replace_library, code, kind):
    replace_library("users_own", NMS)
    with pytest.raises(kind) as raised, explaining_imports():
        exec(code)
    assert type(raised.value) is kind


def test_a_python_caller_gets_the_sentence_as_an_import_error(replace_library):
    @public_function
    def sharpen() -> None:
        """Use a library."""
        importlib.import_module("cv2")

    replace_library("cv2", LIBGL)
    with pytest.raises(ImportError, match="install it anew") as raised:
        sharpen()
    assert isinstance(raised.value, SightsmithError)
    assert "libGL" in str(raised.value.__cause__)


def test_an_import_error_that_the_caller_is_handling_is_not_the_cause(replace_library):
    replace_library("cv2", LIBGL)
    try:
        importlib.import_module("cv2")
    except ImportError:
        with pytest.raises(SightsmithError, match=r"^No such folder$"), explaining_imports():
            raise SightsmithError("No such folder") from None


def test_train_beside_a_torchvision_that_does_not_fit(cli, replace_library, colours, timm_model, tmp_path):
    replace_library("torchvision", NMS)
    replace_library("timm", "import torchvision")
    model = ["--model", timm_model["model"], "--weights", timm_model["weights"]]
    status, _, stderr = cli("train", colours, "--out", tmp_path / "run", *model)
    assert status == 2
    assert stderr.splitlines()[-1].startswith("Error: torchvision")


def test_a_broken_runtime_is_not_reported_as_a_damaged_file(cli, exported, colours, replace_library):
    replace_library("onnxruntime", LIBGL)
    status, _, stderr = cli("predict", exported, colours)
    assert status == 2
    assert stderr.startswith("Error: onnxruntime")


@pytest.mark.parametrize("library", ["rich", "numpy"])
def test_the_libraries_that_every_command_needs_are_explained_too(tmp_path, library):
    folder = tmp_path / "libraries" / library
    folder.mkdir(parents=True)
    (folder / "__init__.py").write_text(LIBGL)
    program = f"import sys; sys.path.insert(0, {str(folder.parent)!r}); from sightsmith.cli import main; main()"
    _, stderr = finish(start("-c", program, "data", tmp_path), status=2)
    assert stderr.startswith(f"Error: {library} ")
    assert stderr.count("\n") == 1


def test_every_dependency_of_the_product_is_known():
    extras = FULL["optional-dependencies"]
    requirements = list(FULL["dependencies"])
    for extra in extras.keys() - {"all", "test", "dev"}:
        requirements += extras[extra]
    names = {re.split("[<>=]", requirement)[0] for requirement in requirements}
    assert names <= set(DISTRIBUTIONS.values())


def test_protobuf_is_missed_though_its_shared_folder_is_there(monkeypatch):
    monkeypatch.setitem(sys.modules, "google.protobuf", None)
    assert message_for("google.protobuf").startswith("protobuf ")
