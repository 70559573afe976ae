import ctypes
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from sightsmith.datasets.labels import LabelEncoder
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.networks.attention import AttentionStyle
from sightsmith.networks.catalogue import find_spec
from sightsmith.networks.coatnet import CoAtNetSpec
from sightsmith.support.schema import with_changes
from sightsmith.tasks import task_named

COLOURS = {"blue": (40, 40, 200), "green": (40, 200, 40), "red": (200, 40, 40)}
TINY = CoAtNetSpec(
    size=(16, 16),
    stem_widths=(8, 8),
    layout="CT",
    depths=(1, 1),
    widths=(8, 16),
    attention=AttentionStyle(head_size=8),
    head="norm-first",
)
TINY_TOML = """
base = "coatnet-mini"
size = [16, 16]
stem_widths = [8, 8]
layout = "CT"
depths = [1, 1]
widths = [8, 16]
strides = [2, 2]
attention.head_size = 8
"""


def write_pictures(folder, counts=20, side=16, seed=0):
    """Noisy colour patches. `counts` is one number for the three colours, or {name: number}."""
    random = np.random.default_rng(seed)
    counts = counts if isinstance(counts, dict) else dict.fromkeys(COLOURS, counts)
    for name, count in counts.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.normal(COLOURS.get(name, (120, 120, 120)), 30, (side, side, 3))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / name / f"{name}{number:02}.png")
    return folder


def markdown_blocks(file):
    """Return the kind and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```", file.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def read(path):
    return json.loads(path.read_bytes())


def weights_of(run):
    return safetensors.torch.load_file(run / "model.safetensors")


def assert_same_weights(first, second, tolerance=0.0):
    torch.testing.assert_close(weights_of(first), weights_of(second), atol=tolerance, rtol=0)


class Killed(BaseException):
    pass


def on_call(monkeypatch, owner, name, number, action):
    """Do `action` just before the `number`th call of a function."""
    original, calls = getattr(owner, name), []

    def wrapper(*args, **options):
        calls.append(None)
        if len(calls) == number:
            action()
        return original(*args, **options)

    monkeypatch.setattr(owner, name, wrapper)
    return calls


def die():
    raise Killed


def files_of(folder):
    """The content of every file below the folder, but for empty locks."""
    files = (file for file in folder.rglob("*") if file.is_file() and (file.name != ".lock" or file.stat().st_size))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _can_make_links():
    with TemporaryDirectory() as folder:
        try:
            Path(folder, "link").symlink_to("target")
        except OSError:
            return False
    return True


CAN_MAKE_LINKS = _can_make_links()
needs_links = pytest.mark.skipif(not CAN_MAKE_LINKS, reason="Windows lets an ordinary user make no symbolic links")
needs_any_names = pytest.mark.skipif(
    sys.platform != "linux", reason="Windows drops a space at the end of a name, and it and macOS ignore letter case"
)

# What `send_signal` takes to ask a process to stop, and the signal that the process then gets.
if sys.platform == "win32":
    STOP_REQUEST, STOP_SIGNAL = signal.CTRL_BREAK_EVENT, signal.SIGBREAK
else:
    STOP_REQUEST = STOP_SIGNAL = signal.SIGTERM
IS_WINE = sys.platform == "win32" and hasattr(ctypes.windll.ntdll, "wine_get_version")
needs_stop_requests = pytest.mark.skipif(IS_WINE, reason="Wine cannot send Ctrl-Break to another process")


def quoted(text):
    """Return an expected message with the quotes that advice has on this system."""
    return text.replace("'", '"') if sys.platform == "win32" else text


def split_command(text):
    """Return the words of a suggested command. On Windows a backslash escapes nothing, and a quote is doubled."""
    if sys.platform != "win32":
        return shlex.split(text)
    words = re.findall(r'"((?:[^"]|"")*)"|(\S+)', text)
    return [bare or in_quotes.replace('""', '"') for in_quotes, bare in words]


def start(*words, **environment):
    """Python with these arguments, in a process of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, words)],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # so that `STOP_REQUEST` reaches it alone
    )


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out, err


@torch.no_grad()
def randomised(model):
    """Every tensor away from its starting value, at scales that keep the logits dependent on the input."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if "running_var" in name or (tensor.ndim == 1 and name.endswith("weight")):
            tensor.uniform_(0.7, 1.3)
        elif "table" in name:
            tensor.normal_()
        elif tensor.ndim == 1:
            tensor.normal_(std=0.1)
        else:
            gain = 1.4 if name.endswith("conv.weight") else 0.8
            tensor.normal_(std=gain * tensor[0].numel() ** -0.5)
    return model.eval()


FAMILIES = {
    "googlenet": {"width": 0.1, "depth": 0.3},
    "inception-v3": {"width": 0.1, "depth": 0.3},
    "inception-mini": {"width": 0.25, "depth": 2.0},
    "inception-quick": {"width": 0.25},
    "coatnet-0": {"widths": [8, 8, 32, 32], "depths": [1, 2, 1, 1], "stem_widths": [8, 8]},
    "coatnet-0-tutorial": {"widths": [8, 8, 32, 32], "depths": [1, 1, 1, 1], "stem_widths": [8, 8]},
    "coatnet-0-rw": {"widths": [8, 32, 32, 32], "depths": [1, 2, 1, 1], "stem_widths": [8, 8]},
    "vit-rel": {"depths": [1], "widths": [32], "stem_widths": [32, 32]},
    "maxvit-t": {"depths": [1, 1], "widths": [32, 32], "stem_width": 8},
    "timm:test_resnet": {},
    "timm:test_vit": {},
}


def small_network(family, classes=3, size=(80, 112)):
    """The description and a network with random weights, on a grid that is not square."""
    spec = with_changes(find_spec(family, size), FAMILIES[family], "test")
    return spec, randomised(spec.build(classes))


SINGLE_LABEL, MULTI_LABEL = task_named("single-label"), task_named("multi-label")


ROOT = Path(__file__).parents[1]


FULL, LIGHT = (
    tomllib.loads((ROOT / name).read_text("utf-8"))["project"] for name in ("pyproject.toml", "runtime/pyproject.toml")
)


HEAVY = sorted(
    re.split("[>=]", name)[0].replace("scikit-learn", "sklearn").replace("opencv-python-headless", "cv2")
    for name in {*FULL["dependencies"]} - {*LIGHT["dependencies"]}
)


SESSION = """
import contextlib, io, json, sys
sys.modules |= dict.fromkeys(json.loads(sys.argv[1]))  # importing these now fails, as if they were not installed
import uvicorn
from sightsmith.cli import main
uvicorn.Server.run = lambda *_: None
for words in json.loads(sys.argv[2]):
    sys.argv[1:], out, err = words, io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            print(json.dumps([end.code or 0, out.getvalue(), err.getvalue()]), file=sys.__stdout__)
"""


def without_the_heavy_packages(commands):
    """The exit status, stdout and stderr of each command, with only what the light wheel installs."""
    words = json.dumps([list(map(str, command)) for command in commands])
    return list(map(json.loads, finish(start("-c", SESSION, json.dumps(HEAVY), words))[0].splitlines()))


def texture(seed, side=160):
    """A surface with fine structure of its own, as a real object has."""
    random = np.random.default_rng(seed)
    layers = (
        Image.fromarray(random.integers(0, 256, (n, n, 3), np.uint8)).resize((side, side), 3) for n in (5, 20, 50)
    )
    return Image.fromarray(np.mean(list(map(np.asarray, layers)), 0).astype(np.uint8))


def shot(picture, seed):
    """The same thing at another exposure, a little turned and cropped."""
    random, side = np.random.default_rng(seed), picture.width
    left, top, kept = *random.uniform(0.03, 0.12, 2) * side, random.uniform(0.75, 0.85) * side
    seen = picture.rotate(random.uniform(-8, 8), Image.Resampling.BICUBIC).crop((left, top, left + kept, top + kept))
    pixels = np.asarray(seen) * random.uniform(0.6, 1.3) + random.normal(0, 2, (seen.height, seen.width, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def part(seed, marks="", side=64):
    """One of many parts before a fixed camera. Each has its own grain, and a small mark for each of r, g and b."""
    grain = np.random.default_rng(seed).normal(0, 10, (side, side, 1))
    pixels = (np.asarray(texture(0, side).convert("L").convert("RGB"), float) - 128) * 3 + 128 + grain
    checks = 100 * np.kron([[1, -1], [-1, 1]] * 2, np.ones((3, 3)))  # whose mean is 0, so that no thumbnail shows them
    for channel, name in enumerate("rgb"):
        if name in marks:
            start = side * (channel + 1) // 5
            pixels[start : start + 12, start : start + 12, channel] += np.tile(checks, (1, 2))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def saved_as(picture, file, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    picture.save(file, **options)
    return file


def flags_of(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def pictures_of(side):
    """All that choosing a network asks of the pictures."""
    return SimpleNamespace(typical_size=lambda _: (side, side), levels=lambda _: None)


def faint_texts(page):
    """Those whose contrast with what lies behind them is under 4.5 to 1."""
    return page.evaluate(r"""() => {
        const levels = (colour) => colour.match(/[\d.]+/g).map((n) => n / (colour.startsWith("rgb") ? 255 : 1));
        const light = (rgb) => rgb.slice(0, 3).map((c) => (c < 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
            .reduce((sum, c, n) => sum + c * [0.2126, 0.7152, 0.0722][n], 0.05);
        const hasText = (part) => [...part.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
        return [...document.querySelectorAll("main *")].filter((part) => {
            if (!hasText(part) || !part.checkVisibility() || part.closest(":disabled")) return false;
            let opacity = 1, behind;
            for (let above = part; above; above = above.parentElement) {
                const style = getComputedStyle(above);
                opacity *= style.opacity;
                if (levels(style.backgroundColor).length === 3) behind ??= levels(style.backgroundColor);
            }
            const own = levels(getComputedStyle(part)[part.closest("svg") ? "fill" : "color"]);
            const [a, b] = [own.map((c, n) => opacity * c + (1 - opacity) * behind[n]), behind].map(light);
            return Math.max(a / b, b / a) < 4.5;
        }).map((part) => part.textContent);
    }""")


def prediction_table(right, confidences=None, groups=None):
    """Return a table of pictures of the class "a", which are taken for "b" where they are not right."""
    count = len(right)
    return PredictionTable(
        LabelEncoder("ab"),
        paths=np.full(count, "", object),
        true=np.full(count, "a", object),
        predicted=np.where(right, "a", "b").astype(object),
        confidences=None if confidences is None else np.asarray(confidences, float),
        novelties=None,
        groups=np.arange(count) if groups is None else np.asarray(groups),
    )
