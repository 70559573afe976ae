"""The set-up script ends with a torch and a torchvision that work together, whatever pip's sources hold.

It runs the real pip, on wheels of a few lines. Like the real one, their torchvision loads only beside its own build.
"""

import importlib.util
import os
import runpy
import shutil
import socket
import subprocess
import sys
import time
import venv
import zipfile
from importlib import metadata

import pytest
from helpers import ROOT

SOURCES = {
    "torch": "def zeros(*shape): pass",
    "torchvision": """
import types, torch
if torch.BUILD != BUILD:
    raise RuntimeError("operator torchvision::nms does not exist")
ops = types.SimpleNamespace(nms=lambda *arguments: None)
""",
    "timm": "import torchvision",
}


def add_wheel(index, name, version, source=None):
    """Write a wheel into a folder that pip can read as an index, and return the folder that holds it."""
    release, _, build = version.partition("+")
    needs = {"torch": [], "torchvision": [f"torch=={release}"], "timm": ["torch", "torchvision"]}[name]
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += [f"Requires-Dist: {need}" for need in needs]
    folder = index / name
    folder.mkdir(parents=True)
    file = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(file, "w") as wheel:
        wheel.writestr(f"{name}.py", f"BUILD = {build!r}\n{source or SOURCES[name]}")
        wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(headers))
        wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
    (folder / "index.html").write_text(f'<!DOCTYPE html><a href="{file.name}">{file.name}</a>')
    return folder


@pytest.fixture(scope="module")
def pip_alone(tmp_path_factory):
    """Give a folder that holds a copy of pip and nothing else. Installing pip for each test would take seconds."""
    pip = pytest.importorskip("pip")
    folder = tmp_path_factory.mktemp("pip")
    shutil.copytree(pip.__path__[0], folder / "pip")
    return folder


@pytest.fixture
def script(pip_alone, tmp_path, monkeypatch):
    """Give the script, aimed at an empty environment. pip's usual index has version 2 of the pair, and timm."""
    builder = venv.EnvBuilder(symlinks=os.name != "nt")
    builder.create(tmp_path / "venv")
    installed = next((tmp_path / "venv").rglob("site-packages"))
    monkeypatch.setattr(sys, "executable", builder.ensure_directories(tmp_path / "venv").env_exe)
    monkeypatch.setattr(metadata, "version", lambda name: version_in(installed, name))
    monkeypatch.setenv("PYTHONPATH", str(pip_alone))

    for name in SOURCES:
        add_wheel(tmp_path / "usual", name, "2")
    for variable in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "usual").as_uri())

    spec = importlib.util.spec_from_file_location("set_up", ROOT / "scripts/set_up.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.PROJECT = ["timm"]
    return module


def version_in(folder, name):
    [distribution] = metadata.distributions(name=name, path=[str(folder)])
    return distribution.version


def installed_pair():
    return metadata.version("torch"), metadata.version("torchvision")


def test_an_index_that_has_both_supplies_both(script, tmp_path, monkeypatch):
    add_wheel(tmp_path / "cpu", "torch", "1+cpu")
    add_wheel(tmp_path / "cpu", "torchvision", "1+cpu")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "usual").as_uri())
    script.set_up((tmp_path / "cpu").as_uri())
    assert installed_pair() == ("1+cpu", "1+cpu")


@pytest.mark.parametrize("only", ["torch", "torchvision"])
def test_an_index_that_has_one_supplies_neither(script, tmp_path, only):
    add_wheel(tmp_path / "cpu", only, "2+cpu")
    script.set_up((tmp_path / "cpu").as_uri())
    assert installed_pair() == ("2", "2")


def test_pips_other_sources_do_not_stand_in_for_an_index_out_of_reach(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PIP_FIND_LINKS", add_wheel(tmp_path / "wheels", "torch", "1+cpu").as_uri())
    add_wheel(tmp_path / "extra", "torchvision", "1")
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "extra").as_uri())
    script.set_up((tmp_path / "nowhere").as_uri())
    assert installed_pair() == ("2", "2")
    assert "anew" not in capsys.readouterr().out


def test_an_index_that_never_answers_is_soon_given_up(script, monkeypatch):
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "180")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    script.INDEX_SECONDS = 1
    with socket.create_server(("127.0.0.1", 0)) as silent:
        started = time.monotonic()
        script.install_pair_from(f"http://127.0.0.1:{silent.getsockname()[1]}")
    assert time.monotonic() - started < 30


def test_an_environment_that_is_broken_already_is_mended(script, tmp_path):
    wheels = add_wheel(tmp_path / "wheels", "torch", "2+cpu")
    subprocess.run([*script.PIP, "install", "--find-links", wheels, "timm"], check=True)
    assert installed_pair() == ("2+cpu", "2")
    script.set_up("")
    assert installed_pair() == ("2", "2")


def test_usual_sources_that_mix_two_builds_give_the_plain_ones(script, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", add_wheel(tmp_path / "wheels", "torch", "2+cpu").as_uri())
    script.set_up("")
    assert installed_pair() == ("2", "2")


def test_set_up_fails_with_the_cause_if_timm_does_not_load(script, tmp_path, monkeypatch, capsys):
    broken = add_wheel(tmp_path / "wheels", "timm", "3", source="raise OSError('a file is lost')")
    monkeypatch.setenv("PIP_FIND_LINKS", broken.as_uri())
    monkeypatch.setattr(sys, "argv", ["set_up.py", "--torch-index", ""])
    with pytest.raises(SystemExit, match=r"Set-up failed: .*a file is lost"):
        script.main()
    assert capsys.readouterr().out == ""  # it is not called done, and the pair is not downloaded again


@pytest.mark.parametrize(
    ("system", "has_gpu", "takes_cpu_build"), [("linux", False, True), ("linux", True, False), ("win32", False, False)]
)
def test_only_linux_without_a_gpu_takes_the_cpu_build_by_default(monkeypatch, system, has_gpu, takes_cpu_build):
    script = runpy.run_path(ROOT / "scripts/set_up.py")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(shutil, "which", lambda _: has_gpu)
        assert script["default_torch_index"]().endswith("/cpu") == takes_cpu_build
